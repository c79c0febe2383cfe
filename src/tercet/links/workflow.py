"""From data to a finished run: split, train, mine rules, blend, calibrate and, if asked, refit."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.graph.holdouts import HoldoutRule, hold_out, pooled, split_folds, with_mirrors_lent
from tercet.graph.split import Split, TrainingSplit
from tercet.io.inspection import inspect_split, short_summary
from tercet.io.sources import read_split
from tercet.links.budgets import path_budgets
from tercet.links.embedding.checkpoints import Checkpoints
from tercet.links.embedding.memory import require_memory
from tercet.links.embedding.progress import Progress
from tercet.links.embedding.recipes import choose_settings
from tercet.links.embedding.search import search
from tercet.links.embedding.trained import Embedding, Job
from tercet.links.embedding.validation import Validator
from tercet.links.evidence.mining import mine_rules
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.links.predictor import LinkPredictor
from tercet.links.ranking import metrics
from tercet.links.run import SPLITS, Run, read_run, write_run
from tercet.links.scoring.blend_fitting import fit_blend
from tercet.links.scoring.calibration import calibrate
from tercet.links.scoring.evaluation import evaluate
from tercet.links.shards import Shards, join_job
from tercet.runs.folder import PathLike, RunFolder, claim_run, has_run, open_run


def train(
    data: Any, *, out: PathLike | None = None, resume: bool = False, progress: bool = False, **options: Any
) -> LinkPredictor:
    """Learn from a file, a folder of splits, a data set's name, a DataFrame or a list of triples.

    `options` are the fields of `TrainOptions`. With `out`, the run and its checkpoints go to that folder, and `resume`
    continues one that was stopped. Under torchrun, only the first process returns; the others exit when their part is
    done.
    """
    if resume and out is None:
        raise InputError("resume needs the run's folder: give out")
    chosen = TrainOptions(**options)
    device = choose_device(chosen.device)
    with join_job(device) as shards, ExitStack() as stack:
        job = Job(device, Progress(progress and shards.leads), shards)
        if out is not None and shards.from_leader(has_run(out, resume=resume) if shards.leads else False):
            chosen = _resumed_options(chosen, open_run(out, "links", unfinished=True))
        split = hold_out(read_split(data, chosen), _holdout_rule(chosen))
        graph = split.graph
        false = (
            None
            if chosen.false_facts is None
            else Lookup(graph).false_triples(chosen.false_facts, split.triples("valid"), chosen.encoding)
        )
        require_memory(graph, choose_settings(chosen, split.for_training()), device, shards.count)
        inspection = inspect_split(split)
        job.progress.say(short_summary(inspection))

        folder = None if out is None else stack.enter_context(_begin(out, resume, split, chosen, shards))
        if folder is not None and folder.manifest["complete"]:
            job.progress.say("the run is already complete")
            run = read_run(folder, device)
        else:
            job = replace(job, checkpoints=None if folder is None else Checkpoints(folder, shards))
            run = _learn(job, split, chosen, false)
            run = replace(run, record=run.record | {"inspection": inspection})
            if folder is not None and shards.leads:
                write_run(run, folder)
    if not shards.leads:
        raise SystemExit(0)
    return LinkPredictor(run)


def cross_validate(data: Any, *, folds: int = 10, progress: bool = False, **options: Any) -> dict[str, Any]:
    """Pool all facts, test on each fold in turn, and give the mean metrics, their spread and each fold's."""
    chosen = TrainOptions(**options)
    if chosen.refit or chosen.false_facts:
        raise InputError("cross-validation keeps no model, so refit and false_facts do not apply")
    job, results = Job(choose_device(chosen.device), Progress(progress)), []
    for fold, split in enumerate(split_folds(read_split(data, chosen), _holdout_rule(chosen), folds)):
        job.progress.say(f"fold {fold + 1} of {folds}")
        run = _learn(job, split, chosen, None)
        results.append(evaluate(run.scorer(), split.triples(*SPLITS), split.test.triples, run.embedding.last))
        del results[-1]["by_relation"]

    def over_folds(how: Any, part: str | None = None) -> dict[str, float]:
        rows = [result[part] if part else result for result in results]
        return {name: float(how([row[name] for row in rows])) for name in results[0]["embedding"]}

    parts = {part: over_folds(np.mean, part) for part in ("embedding", "last_iterate")}
    return {**over_folds(np.mean), **parts, "standard_deviation": over_folds(np.std), "folds": results}


def _holdout_rule(options: TrainOptions) -> HoldoutRule:
    return HoldoutRule(
        share=options.holdout, limit=options.holdout_limit, seed=options.seed, relations=options.holdout_relations
    )


def _learn(job: Job, split: Split, options: TrainOptions, false: np.ndarray | None) -> Run:
    """Under torchrun, only the first process's run is whole."""
    graph, training = split.graph, split.for_training()
    settings, shards = choose_settings(options, training), job.shards
    record: dict[str, Any] = {"options": asdict(options)}
    if options.recipe == "best" and len(split.valid):
        embedding, record["trials"] = search(job, training, settings, options)
    else:
        embedding = job.train("training", training, settings)
    if len(split.valid):
        validator = Validator(training, options.seed, shards, split.triples("test"))
        record["validation"] = {
            "triples": len(validator.triples),
            "candidates": validator.candidates,
            "last_iterate": metrics(validator.ranks(embedding.last)),
            "ensemble": metrics(validator.ranks(embedding.model)),
        }
    run = Run(split, embedding.collected(shards, len(graph.entities)), None, None, None, record)
    refitted = None
    if options.refit and len(split.valid) + len(split.test):
        whole, members = pooled(split), enumerate(embedding.members, 1)
        parts = [job.train(f"refit_{number}", TrainingSplit(whole), member.repeated()) for number, member in members]
        refitted = Split(whole), Embedding.joined(parts).collected(shards, len(graph.entities))
    if not shards.leads:
        return run

    run = _with_evidence(run, options, false, job.progress)
    if refitted is None:
        return run
    # The holdouts are about to become known facts, so this is the last honest measurement.
    part = "test" if len(split.test) else "valid"
    measured = {
        "split": part,
        **evaluate(run.scorer(), split.triples(*SPLITS), split.part(part).triples, run.embedding.last),
    }
    record = run.record | {"before_refit": measured, "history_before_refit": embedding.members[0].history}
    return replace(run, split=refitted[0], embedding=refitted[1], record=record)


def _with_evidence(run: Run, options: TrainOptions, false: np.ndarray | None, progress: Progress) -> Run:
    """The run with its rules, blend and calibration."""
    mining, fitting, calibration_facts = path_budgets(options, run.split.for_training())
    scorer = run.scorer()
    if options.paths and options.recipe != "paper":
        scorer.rules = mine_rules(run.graph.triples, scorer.known, mining, options.seed)
    lent = with_mirrors_lent(run.split.for_training())
    if lent.graph is not run.graph:
        scorer = replace(scorer, graph=lent.graph)
    if scorer.rules is not None:
        scorer.blend = fit_blend(scorer, lent.valid.triples, fitting, options.seed)
        use = "blended with the embedding" if scorer.blend else "for explanations only: validation supports no blend"
        progress.say(f"{len(scorer.rules):,} rules, {use}")
    calibration = calibrate(scorer, lent.valid.triples, calibration_facts, options.seed, false)
    if calibration is None:
        progress.say("too few held-out or false triples to calibrate, so predictions will have no probability")
    return replace(run, rules=scorer.rules, blend=scorer.blend, calibration=calibration)


@contextmanager
def _begin(out: PathLike, resume: bool, split: Split, options: TrainOptions, shards: Shards) -> Iterator[RunFolder]:
    """The run's folder, which the first process holds the lock on."""
    with ExitStack() as stack:
        manifest: dict[str, Any] = {}
        if shards.leads:
            folder = stack.enter_context(claim_run(out, "links", resume=resume))
            fingerprint = _fingerprint(split)
            if "data" not in folder.manifest:
                folder.write_manifest(options=asdict(options), data=fingerprint)
            elif folder.manifest["data"] != fingerprint:
                raise InputError("the run was started on other facts, so it cannot resume with these", out)
            manifest = folder.manifest
        manifest = shards.from_leader(manifest)
        try:
            yield folder if shards.leads else RunFolder(out, manifest)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("the same command with --resume continues from the last checkpoint")
            raise


def _resumed_options(given: TrainOptions, folder: RunFolder) -> TrainOptions:
    """The options that the run began with. Any that are given again must agree, except where it runs."""
    if "options" not in folder.manifest:
        raise InputError("this run was saved or updated, not trained here, so there is nothing to resume", folder.path)
    saved = replace(TrainOptions(**folder.manifest["options"]), device=given.device)
    for name, value in asdict(given).items():
        if value not in (getattr(TrainOptions, name), getattr(saved, name)):
            cause = f"the run began with {name} {getattr(saved, name)}, so it cannot resume with {value}"
            raise InputError(cause.replace("None", "unset"), folder.path)
    return saved


def _fingerprint(split: Split) -> str:
    graph, sizes = split.graph, [len(split.part(part)) for part in SPLITS]
    digest = hashlib.sha256(json.dumps([graph.entities, graph.relations, sizes]).encode())
    for part in SPLITS:
        digest.update(np.ascontiguousarray(split.part(part).triples, np.int32).data)
    return digest.hexdigest()
