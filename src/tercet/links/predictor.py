"""A trained link predictor, as users meet it: everything by name.

pandas, the readers and the trainer take long to import, so each method imports what it needs of them.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.graph.index import FactIndex, directed_id
from tercet.graph.split import PARTS
from tercet.io.options import FileOptions, TableOptions
from tercet.links import completion, discovery
from tercet.links.accounts import account_of_forecast
from tercet.links.evidence.catalogue import rule_count
from tercet.links.lookup import BLANK, HEAD, TAIL, Lookup
from tercet.links.reasons import best_reason, reasons
from tercet.links.run import Run
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.calibration_fitting import FEWEST_EXAMPLES, calibrate_against
from tercet.links.scoring.exercises import validation_exercise
from tercet.links.scoring.probabilities import probabilities
from tercet.links.scoring.shares import measure, sample_width
from tercet.links.shards import ALONE, Shards
from tercet.links.storage import read_run, write_run
from tercet.paths import PathLike
from tercet.progress import Progress
from tercet.public import ReadOnlyList, public
from tercet.runs.folder import claim_run, open_run
from tercet.runs.protection import fingerprints, protect

if TYPE_CHECKING:
    import pandas as pd

    from tercet.links.embedding.job import Job


@public
def load(run: PathLike, device: str | None = None, language: str | None = None) -> LinkPredictor:
    """Open a run folder, whichever device it was trained on. `language` chooses among an RDF graph's labels."""
    loaded = read_run(open_run(run, "links"), choose_device(device))
    if language is not None:
        from tercet.links.languages import in_language

        loaded = in_language(loaded, language)
    return LinkPredictor(loaded)


@public
class LinkPredictor:
    """A fact is known if the delivered model has learned it. Figures come from the model that never saw the holdouts.

    Wherever triples are asked for, a path, a DataFrame or a list will do. It is read as the run's own data was, unless
    `reading`, the fields of `FileOptions`, says otherwise. With `progress`, how it was read goes to standard error.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.scorer = run, run.scorer
        self.lookup = Lookup(run.graph, self.scorer.roles)

    def __repr__(self) -> str:
        graph, model = self.run.graph, self.scorer.model
        sizes = (
            f"{len(graph.entities):,} entities, {len(graph.relations):,} relations, {len(graph.facts):,} known facts"
        )
        return f"<LinkPredictor: {type(model).__name__} of width {model.entities.shape[1]}, {sizes}>"

    @cached_property
    def entities(self) -> list[str]:
        return ReadOnlyList(self.run.graph.entities)

    @cached_property
    def relations(self) -> list[str]:
        return ReadOnlyList(self.run.graph.relations)

    def summary(self) -> dict[str, Any]:
        """What was read, chosen and measured in training, as JSON values."""
        run, first = self.run, self.run.embedding.members[0]
        summary = {
            "model": first.settings.model,
            "dim": self.scorer.model.entities.shape[1],
            "epochs": len(first.history),
            "settings": vars(first.settings),
            "rules": rule_count(run.sources),
            "blended": run.blend is not None,
            "calibrated": run.calibration is not None,
            "probability": run.calibration and str(run.calibration),
            "holdouts_learned": [] if run.refit is None else list(run.refit.parts),
            **run.record,
            **account_of_forecast(run.graph),
            "history": first.history,
        }
        return copy.deepcopy(summary)

    def save(self, run: PathLike) -> None:
        """Write a run into a new or empty folder."""
        with claim_run(run, "links") as folder:
            write_run(self.run, folder)

    def as_of(self, at: Any) -> LinkPredictor:
        """The model that forecasts the step from that time on, by earlier facts only. None is after the last fact."""
        if at is None:
            return self
        from tercet.links.moments import read_moment

        return LinkPredictor(self.run.before(read_moment(at, self.run.graph)))

    def scores(
        self,
        heads: Sequence[str] | None = None,
        relations: Sequence[str] = (),
        tails: Sequence[str] | None = None,
        *,
        at: Any = None,
    ) -> np.ndarray:
        """(n, entities): each entity's score as the missing tail, or head. One that cannot be an answer has −∞."""
        given, part = (heads, HEAD) if tails is None else (tails, TAIL)
        if given is None or (heads is not None and tails is not None):
            raise InputError("give relations, and either heads or tails")
        names, asked = [given] if isinstance(given, str) else list(given), self.lookup.relations.ids(relations)
        if len(names) != len(asked):
            raise InputError(f"give one relation for each entity, got {len(asked)} for {len(names)}")
        entities = np.array(
            [self.lookup.entity(name, part, at) for name, at in zip(names, asked, strict=True)], np.int64
        )
        return self.as_of(at).scorer.scores(entities, directed_id(asked, backwards=part == TAIL)).numpy()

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
        at: Any = None,
        progress: bool = False,
        **reading: Any,
    ) -> "pd.DataFrame":
        """The likeliest completions of two parts of a fact, or of each row of `questions`, whose blank is None or ?.

        Answers can be limited to `candidates`, to a `type`, or to those already seen in that role. A row that cannot
        be answered is listed with its `problem`.
        """
        from tercet.links.frames import standing, triple_frame, with_unusable_rows
        from tercet.links.given import read_given

        _require_positive("top", top)
        options, given = TableOptions(**reading), None
        if questions is None:
            options.refuse(*reading, because="no file is read")
            if relation is None and (head is None or tail is None) and len(self.relations) == 1:
                relation = self.relations[0]
            asked = np.array([self.lookup.triple(head, relation, tail)])
            if (asked == BLANK).sum() != 1:
                raise InputError("give exactly two of head, relation and tail")
        elif (head, relation, tail) == (None, None, None):
            given = read_given(self.lookup, questions, FileOptions(**reading), Progress(progress), questions=True)
            asked = given.ids[given.usable]
        else:
            raise InputError("give either questions, or two of head, relation and tail")

        allowed = {}
        if candidates is not None or type is not None:
            candidates = candidates if isinstance(candidates, str | None) else list(candidates)
            blanks = set((asked == BLANK).argmax(1).tolist())
            allowed = {part: self.lookup.allowed(part, candidates, type) for part in blanks}
        limits = completion.Limits(top, include_known, seen_in_role, allowed)
        run = self.as_of(at).run
        numbers, triples, scores, chances = completion.complete(run.scorer, run.calibration, asked, limits)
        values = {"score": scores, "probability": chances, **standing(run, self._held_out, triples)}
        frame = triple_frame(run, self.lookup, triples, **values)
        if given is not None:
            frame = with_unusable_rows(frame, given.usable[numbers], given)
            frame.insert(0, "question", frame.index + 1)
        return frame.reset_index(drop=True)

    def discover(
        self,
        relation: str | None = None,
        top: int = 100,
        *,
        candidates: Iterable[str] | None = None,
        type: str | None = None,
        head_type: str | None = None,
        seen_in_role: bool = False,
        at: Any = None,
        progress: bool = False,
    ) -> "pd.DataFrame":
        """The likeliest missing facts of the whole graph, or of one relation, each with its probability and reason.

        `candidates` and `type` limit the tails, and `head_type` the heads.
        """
        from tercet.links.frames import standing, triple_frame

        _require_positive("top", top)
        relations = np.arange(len(self.relations)) if relation is None else self.lookup.relations.ids([relation])
        heads, tails = self.lookup.allowed(HEAD, None, head_type), self.lookup.allowed(TAIL, candidates, type)
        scope = discovery.Scope(relations, heads, tails, seen_in_role)
        run = self.as_of(at).run
        triples, chances = discovery.discover(run.scorer, self._calibration(), scope, top, Progress(progress))
        values = {"probability": chances, "reason": [best_reason(run, self.lookup, each) for each in triples.tolist()]}
        if (held_out := standing(run, self._held_out, triples)["held_out"]).any():
            values["held_out"] = held_out
        return triple_frame(run, self.lookup, triples, **values)

    def probability(self, triples: Any, **reading: Any) -> np.ndarray:
        """(n,): the chance that each triple is true. `summary()["probability"]` says on what assumption."""
        from tercet.links.given import read_whole

        calibration = self._calibration()
        return probabilities(self.scorer, calibration, read_whole(self.lookup, triples, FileOptions(**reading)).ids)

    def score(self, triples: Any, *, progress: bool = False, **reading: Any) -> "pd.DataFrame":
        """A row for each triple, in order. One with an unknown name has a `problem` in place of a score."""
        from tercet.links.frames import standing, triple_frame, with_unusable_rows
        from tercet.links.given import read_given

        given = read_given(self.lookup, triples, FileOptions(**reading), Progress(progress))
        ids = given.ids[given.usable]
        calibration = self.run.calibration
        measured = measure(self.scorer, ids, sample_width(self.scorer) if calibration is None else calibration.width)
        scores = measured["score"][0].astype(np.float32)
        scores[~self.scorer.knowledge.admit(ids)] = -np.inf
        values = {"score": scores, "probability": probabilities(self.scorer, calibration, ids, measured)}
        frame = triple_frame(self.run, self.lookup, ids, **values, **standing(self.run, self._held_out, ids))
        return with_unusable_rows(frame, given.usable, given).reset_index(drop=True)

    def calibrated(self, false_facts: Any, encoding: str | None = None, progress: bool = False) -> LinkPredictor:
        """The same model, with probabilities that tell its validation facts from triples verified to be false."""
        from tercet.links.given import read_false

        run, report = self.run, Progress(progress)
        false = read_false(self.lookup, false_facts, encoding, run.split.triples("train", "valid"), report)
        exercise = validation_exercise(run.measured_scorer, run.split.for_training())
        fitted = calibrate_against(exercise.with_mirrors_lent(), false, run.record["options"]["seed"])
        if fitted is None:
            counts = f"{len(exercise.triples):,} and {len(false):,}"
            raise InputError(f"calibration takes {FEWEST_EXAMPLES} validation and false triples, got {counts}")
        report.say("calibrated on the validation facts, with the model that never saw them")
        record = run.record | {"inputs": [*run.record["inputs"], *fingerprints(false_facts)]}
        return LinkPredictor(replace(run, calibration=fitted, measured_calibration=fitted, record=record))

    def doubts(self, top: int | None = None, folds: int = 5, progress: bool = False) -> "pd.DataFrame":
        """Known facts from the most doubtful on, each judged without itself. This trains a model for each fold."""
        from tercet.links.doubts import most_doubtful
        from tercet.links.frames import triple_frame

        _require_positive("top", 1 if top is None else top)
        triples, values = most_doubtful(self.run, self.lookup, self._job(progress), folds, top)
        return triple_frame(self.run, self.lookup, triples, **values)

    def explain(self, head: str, relation: str, tail: str, top: int = 10) -> "pd.DataFrame":
        """The reasons for a triple: its past, chains of known facts with their rules' confidence, and likenesses."""
        import pandas as pd

        _require_positive("top", top)
        triple = self.lookup.triple(head, relation, tail)
        if not self.run.sources:
            cause = "it was trained with the paper recipe or --no-paths"
            raise InputError(f"this run has no rules to explain with: {cause}")
        return pd.DataFrame(
            reasons(self.run, self.lookup, triple, top), columns=["chain", "confidence", "support", "rule", "facts"]
        )

    def evaluate(
        self,
        split: str = "test",
        triples: Any = None,
        last: bool = False,
        *,
        shards: Shards = ALONE,
        progress: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Filtered metrics of the model that never saw the holdouts, on a split or on given triples, with baselines.

        `last` adds those of the last iterate. Processes that all call this with their `shards` divide the work.
        """
        from tercet.links.scoring.evaluation import evaluate

        run, options = self.run, FileOptions(**reading)
        if split not in PARTS:
            raise InputError(f"split must be one of {', '.join(PARTS)}, got {split!r}")
        if triples is None:
            options.refuse(*reading, because="no file is read")
            facts = run.split.part(split)
        elif split != "test":
            raise InputError("give either a split or triples")
        else:
            from tercet.links.given import read_facts

            facts = read_facts(self.lookup, triples, options, Progress(progress))
        if not len(facts):
            cause = f"the run has no {split} facts"
            if run.refit is None and (before := run.record.get("before_refit")):
                cause += (
                    f", as it was refit on all facts; before that, its {before['split']} MRR was {before['mrr']:.4f}"
                )
            raise InputError(cause)
        iterate = run.embedding.last if last else None
        result = evaluate(run.measured_scorer, run.split, facts, iterate, shards, of_training=split == "train")
        return {"split": split if triples is None else None, "measured_before_refit": run.refit is not None, **result}

    def query(self, text: str, top: int | None = None, *, only: str | None = None, **options: Any) -> "pd.DataFrame":
        """The best answers to a SPARQL query, known ones first: `top` of them, or its LIMIT, or else 10.

        `only` keeps to the "known" or the "predicted" answers. `options` are the fields of `SearchOptions`.
        """
        from tercet.links.queries.answers import answer
        from tercet.links.queries.options import SearchOptions

        _require_positive("top", 1 if top is None else top)
        return answer(self.run, self.lookup, text, top, only, SearchOptions(**options))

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

        chosen = QuerySetOptions(**options)
        return evaluate_queries(self.run, self.lookup, folder, split, last, chosen, Progress(progress))

    def update(self, triples: Any, progress: bool = False, **reading: Any) -> LinkPredictor:
        """A new model that also knows these facts, and any entities and relations that they bring."""
        from tercet.io.inspection import describe_reading
        from tercet.io.sources import read_additions
        from tercet.links.updating import update_run

        job, additions = self._job(progress), read_additions(triples, FileOptions(**reading), self.run.graph)
        job.progress.say(describe_reading(additions.reading))
        record = self.run.record | {"inputs": [*self.run.record["inputs"], *fingerprints(triples)]}
        return LinkPredictor(update_run(replace(self.run, record=record), additions, job))

    def export(self, out: PathLike, format: str | None = None, relations: bool = False) -> None:
        """Write the entities' embeddings, or the relations' (without their reciprocals), by name."""
        from tercet.io.writing.embeddings import export_embeddings

        protect(out, trained_on=self.run.record["inputs"])
        model = self.scorer.model
        names, vectors = (self.relations, model.relations[::2]) if relations else (self.entities, model.entities)
        export_embeddings(out, names, vectors.cpu().numpy(), self.run.graph.labels, format)

    def _job(self, progress: bool) -> "Job":
        from tercet.links.embedding.job import Job

        return Job(self.scorer.model.entities.device, Progress(progress))

    def _calibration(self) -> Calibration:
        if self.run.calibration is None:
            raise InputError(f"the graph is too small to calibrate: that takes {FEWEST_EXAMPLES} held-out facts")
        return self.run.calibration

    @cached_property
    def _held_out(self) -> FactIndex:
        return FactIndex.of(self.run.graph, self.run.split.triples("valid", "test"))


def _require_positive(name: str, value: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, got {value!r}")
