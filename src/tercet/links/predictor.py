"""A trained link predictor, as users meet it: everything by name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.graph.arrays import distinct_rows
from tercet.graph.holdouts import with_mirrors_lent
from tercet.graph.index import FactIndex, forwards
from tercet.io.options import FileOptions
from tercet.links import completion, doubts
from tercet.links.embedding.progress import Progress
from tercet.links.embedding.trained import Job
from tercet.links.evidence import explanation
from tercet.links.lookup import BLANK, Lookup
from tercet.links.run import SPLITS, Run, read_run, write_run
from tercet.links.scoring import calibration, evaluation
from tercet.links.shards import ALONE, Shards
from tercet.runs.folder import PathLike, claim_run, open_run

if TYPE_CHECKING:
    import pandas as pd

_EXPLAINED_PROBLEMS = 20


def load(run: PathLike, device: str | None = None) -> "LinkPredictor":
    """Open a run folder, whichever device it was trained on."""
    return LinkPredictor(read_run(open_run(run, "links"), choose_device(device)))


class LinkPredictor:
    """A fact is known if the model was trained on it. Validation and test facts are held out, and never evidence.

    Wherever triples are asked for, a path, a DataFrame or a list will do; `reading` is `columns` and `encoding`.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.scorer, self.lookup = run, run.scorer(), Lookup(run.graph)

    def __repr__(self) -> str:
        graph, model = self.run.graph, self.scorer.model
        sizes = (
            f"{len(graph.entities):,} entities, {len(graph.relations):,} relations, {len(graph.triples):,} known facts"
        )
        return f"<LinkPredictor: {type(model).__name__} of width {model.entities.shape[1]}, {sizes}>"

    @property
    def entities(self) -> list[str]:
        return self.run.graph.entities

    @property
    def relations(self) -> list[str]:
        return self.run.graph.relations

    def summary(self) -> dict[str, Any]:
        """What was read, chosen and measured in training, as JSON values."""
        members = self.run.embedding.members
        return {
            "model": members[0].settings.model,
            "dim": self.scorer.model.entities.shape[1],
            "epochs": len(members[0].history),
            "settings": vars(members[0].settings),
            "rules": len(self.run.rules or ()),
            "blended": self.run.blend is not None,
            "calibrated": self.run.calibration is not None,
            **self.run.record,
            "history": members[0].history,
        }

    def save(self, run: PathLike) -> None:
        """Write a run into a new or empty folder."""
        with claim_run(run, "links") as folder:
            write_run(self.run, folder)

    def scores(
        self, heads: Sequence[str] | None = None, relations: Sequence[str] = (), tails: Sequence[str] | None = None
    ) -> np.ndarray:
        """(n, entities): each entity's score as the missing tail, or head: the scores that `evaluate` ranks."""
        given = heads if tails is None else tails
        if given is None or (heads is not None and tails is not None):
            raise InputError("give relations, and either heads or tails")
        entities, asked = self.lookup.entities.ids(given), self.lookup.relations.ids(relations)
        if len(entities) != len(asked):
            raise InputError(f"give one relation for each entity, got {len(asked)} for {len(entities)}")
        return self.scorer.scores(entities, 2 * asked + (tails is not None)).numpy()

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        top: int = 10,
        questions: Any = None,
        include_known: bool = False,
        candidates: Iterable[str] | None = None,
        type: str | None = None,
        seen_in_role: bool = False,
        **reading: Any,
    ) -> "pd.DataFrame":
        """The best completions of two parts of a fact, or of each row of `questions`, whose blank is None, empty or ?.

        Answers can be limited to `candidates`, to a `type`, or to those already seen in that role.
        """
        _require_positive("top", top)
        FileOptions(**reading)  # refuses a misspelt keyword, which would otherwise go unnoticed without a file
        if questions is None:
            asked = np.array([self.lookup.triple(head, relation, tail)])
        elif (head, relation, tail) == (None, None, None):
            asked = self.lookup.triples(questions, blanks=True, **reading)
        else:
            raise InputError("give either questions, or two of head, relation and tail")
        if len(wrong := np.flatnonzero((asked == BLANK).sum(1) != 1)):
            where = "" if questions is None else f"question {wrong[0] + 1}: "
            raise InputError(f"{where}give exactly two of head, relation and tail")

        allowed = self.lookup.allowed(set((asked == BLANK).argmax(1).tolist()), candidates, type)
        limits = completion.Limits(top, include_known, seen_in_role, allowed)
        numbers, triples, scores = completion.complete(self.scorer, asked, limits)
        frame = self._frame(triples, scores, self._probability(triples))
        if questions is not None:
            frame.insert(0, "question", numbers + 1)
        return frame

    def probability(self, triples: Any, **reading: Any) -> np.ndarray:
        """(n,): the chance that each triple is true, if true and false ones were equally common beforehand."""
        if self.run.calibration is None:
            least = calibration.FEWEST_EXAMPLES
            raise InputError(
                f"the graph is too small to calibrate: that takes {least} held-out and {least} false triples"
            )
        return self._probability(self.lookup.triples(triples, **reading))

    def score(self, triples: Any, **reading: Any) -> "pd.DataFrame":
        """A row for each triple, in order. One with an unknown name has a `problem` in place of a score."""
        import pandas as pd

        from tercet.io.facts.triples import read_rows

        rows = read_rows(triples, FileOptions(**reading), self.run.graph)
        ids, problems = self.lookup.resolve(rows, _EXPLAINED_PROBLEMS)
        good = np.setdiff1d(np.arange(len(ids)), list(problems))
        features = calibration.plausibility(self.scorer, ids[good])
        frame = self._frame(ids[good], features.score, self._probability(ids[good], features)).set_axis(good)
        if problems:
            frame = frame.astype({"known": "boolean", "held_out": "boolean"}).reindex(range(len(ids)))
            for part, names in zip(("head", "relation", "tail"), rows, strict=False):
                frame[part] = frame[part].fillna(pd.Series(names))
            places = {row: f"line {rows.lines[row]}" if rows.lines[row] else f"row {row + 1}" for row in problems}
            frame["problem"] = pd.Series({row: f"{places[row]}: {problem}" for row, problem in problems.items()})
        return frame

    def calibrated(self, false_facts: Any, encoding: str | None = None) -> "LinkPredictor":
        """The same model, with probabilities fitted on its validation facts against triples verified to be false."""
        false = self.lookup.false_triples(false_facts, self.run.split.triples("valid"), encoding)
        lent = with_mirrors_lent(self.run.split.for_training())
        scorer = replace(self.scorer, graph=lent.graph)
        fitted = calibration.calibrate(
            scorer, lent.valid.triples, calibration.MOST_EXAMPLES, self.run.record["options"]["seed"], false
        )
        if fitted is None:
            counts = f"{len(self.run.split.valid):,} and {len(false):,}"
            raise InputError(
                f"calibration takes {calibration.FEWEST_EXAMPLES} validation and false triples, got {counts}"
            )
        return LinkPredictor(replace(self.run, calibration=fitted))

    def doubts(self, top: int | None = None, folds: int = 5, progress: bool = False) -> "pd.DataFrame":
        """Known facts from the most doubtful on, each judged without itself. This trains a model for each fold."""
        facts = self.run.graph.triples
        _require_positive("top", 1 if top is None else top)
        if not 2 <= folds <= len(facts):
            raise InputError(f"folds must be from 2 to {len(facts):,} for this graph, got {folds}")
        scores, probabilities = doubts.judge_known_facts(self.run, self._job(progress), folds)
        order = np.argsort(scores, kind="stable")[:top]
        return self._frame(facts[order], scores[order], probabilities[order]).drop(columns=["known", "held_out"])

    def explain(self, head: str, relation: str, tail: str, top: int = 10) -> "pd.DataFrame":
        """Chains of known facts that support the triple, with their rules' confidence and support. Empty if none do."""
        import pandas as pd

        _require_positive("top", top)
        triple = self.lookup.triple(head, relation, tail)
        if self.scorer.witness is None:
            raise InputError(
                "this run has no rules to explain with: it was trained with the paper recipe or --no-paths"
            )
        rows = explanation.explain(self.scorer.witness, self.lookup, triple, top)
        return pd.DataFrame(rows, columns=["chain", "confidence", "support", "rule", "facts"])

    def evaluate(
        self, split: str = "test", triples: Any = None, last: bool = False, *, shards: Shards = ALONE, **reading: Any
    ) -> dict[str, Any]:
        """Filtered MRR and Hits on a split or on given triples. `last` adds those of the last iterate.

        Processes that all call this with their `shards` divide the work.
        """
        FileOptions(**reading)
        if split not in SPLITS:
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        ids = (
            self.run.split.part(split).triples
            if triples is None
            else distinct_rows(self.lookup.triples(triples, **reading))
        )
        if not len(ids):
            cause = f"the run has no {split} facts"
            if before := self.run.record.get("before_refit"):
                cause += (
                    f", as it was refit on all facts; before that, its {before['split']} MRR was {before['mrr']:.4f}"
                )
            raise InputError(cause)
        result = evaluation.evaluate(
            self.scorer, self.run.split.triples(*SPLITS), ids, self.run.embedding.last if last else None, shards
        )
        return {"split": split if triples is None else None, **result}

    def query(self, text: str, top: int | None = None, *, only: str | None = None, **options: Any) -> "pd.DataFrame":
        """The best answers to a tree-shaped SPARQL query, known ones first: `top` of them, or its LIMIT, or else 10.

        `only` keeps to the "known" or the "predicted" answers. `options` are the fields of `SearchOptions`.
        """
        from tercet.links.queries.answers import answer
        from tercet.links.queries.options import SearchOptions

        _require_positive("top", 1 if top is None else top)
        return answer(self, text, top, only, SearchOptions(**options))

    def evaluate_queries(
        self,
        folder: PathLike | None = None,
        *,
        split: str = "test",
        last: bool = False,
        progress: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """MRR and Hits on hard answers, by shape, for a folder in BetaE's format or else for generated queries.

        `last` adds those of the last iterate. `options` are the fields of `QuerySetOptions`.
        """
        from tercet.links.queries.evaluation import evaluate_queries
        from tercet.links.queries.options import QuerySetOptions

        return evaluate_queries(self, folder, split, last, QuerySetOptions(**options), Progress(progress))

    def update(self, triples: Any, progress: bool = False, **reading: Any) -> "LinkPredictor":
        """A new model that also knows these facts, and any entities and relations that they bring."""
        from tercet.io.sources import read_triples
        from tercet.links.updating import update_run

        return LinkPredictor(update_run(self.run, read_triples(triples, **reading), self._job(progress)))

    def export(self, out: PathLike, format: str | None = None, relations: bool = False) -> None:
        """Write the entities' embeddings, or the relations' (without their reciprocals), by name."""
        from tercet.io.writing.embeddings import export_embeddings

        model = self.scorer.model
        names, vectors = (self.relations, model.relations[::2]) if relations else (self.entities, model.entities)
        export_embeddings(out, names, vectors.cpu().numpy(), self.run.graph.labels, format)

    def _job(self, progress: bool) -> Job:
        return Job(self.scorer.model.entities.device, Progress(progress))

    def _probability(self, triples: np.ndarray, features: calibration.Plausibility | None = None) -> np.ndarray:
        if self.run.calibration is None:
            return np.full(len(triples), np.nan)
        return self.run.calibration.probability(features or calibration.plausibility(self.scorer, triples), triples)

    @cached_property
    def _held_out(self) -> FactIndex:
        return FactIndex.of(self.run.graph, self.run.split.triples("valid", "test"))

    def _frame(self, triples: np.ndarray, scores: np.ndarray, probabilities: np.ndarray) -> "pd.DataFrame":
        import pandas as pd

        known, held = (facts.contains(*forwards(triples).T) for facts in (self.scorer.known, self._held_out))
        names = list(self.lookup.columns(triples).items())
        values = {"score": scores, "probability": probabilities, "known": known, "held_out": held & ~known}
        return pd.DataFrame(dict(names[:3]) | values | dict(names[3:]))


def _require_positive(name: str, value: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, got {value!r}")
