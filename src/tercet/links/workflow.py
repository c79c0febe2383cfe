"""What users call to train: from their data and options to a run, in a folder if they name one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.graph.holdouts import split_folds
from tercet.graph.roles import Roles
from tercet.graph.split import PARTS, Split
from tercet.io.inspection import inspect_split, short_summary
from tercet.io.sources import read_split
from tercet.links.accounts import describe_split
from tercet.links.embedding.checkpoints import Checkpoints
from tercet.links.embedding.job import Job
from tercet.links.embedding.memory import after_training, for_training, require_memory
from tercet.links.embedding.recipes import Settings, choose_settings
from tercet.links.evidence.encoding import require_encoder
from tercet.links.given import read_false
from tercet.links.learning import learn, with_measurement
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.links.predictor import LinkPredictor
from tercet.links.scoring.evaluation import evaluate
from tercet.links.shards import join_job
from tercet.links.splitting import holdout_rule, learned_parts, split_for_training, without_light_rows
from tercet.links.storage import read_run, write_run
from tercet.paths import PathLike
from tercet.progress import Progress
from tercet.public import public
from tercet.runs.checkpoints import begin, resumable, resumed_options
from tercet.runs.folder import RunFolder, claim_run, has_run, open_run
from tercet.runs.graphs import facts_fingerprint
from tercet.runs.protection import fingerprints


@public
def train(
    data: Any, *, out: PathLike | None = None, resume: bool = False, progress: bool = False, **options: Any
) -> LinkPredictor:
    """Learn from files, a folder of splits, a data set's name, a DataFrame, a list of facts or a graph object.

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
        if not shards.leads:
            job.serve()
            raise SystemExit(0)
        stack.callback(job.dismiss)
        if out is not None and has_run(out, resume=resume):
            chosen = _resumed(chosen, open_run(out, "links", unfinished=True))
        else:
            chosen.refuse_idle()
        split = split_for_training(read_split(data, chosen), chosen)
        settings = choose_settings(chosen, split.for_training(), device)
        _require_memory(job, split, settings, chosen)
        inspection = inspect_split(split)
        job.progress.say(short_summary(inspection))
        job.progress.say(describe_split(split, chosen))
        if job.processes(settings) < shards.count:
            job.progress.say("only a sampled strategy without a trigger is shared, so the first process trains alone")
            job.dismiss()
        if chosen.text_model is not None:
            require_encoder(chosen.text_model, split.graph)
        false = None
        if chosen.false_facts is not None:
            lookup, true = Lookup(split.graph, Roles.of(split.graph)), split.triples("train", "valid")
            false = read_false(lookup, chosen.false_facts, chosen.encoding, true, job.progress)
        read = [file["path"] for file in split.graph.reading["files"]]
        inputs = fingerprints(*read, chosen.labels, chosen.false_facts)

        folder = None if out is None else stack.enter_context(_begin(out, resume, split, chosen))
        if folder is not None and folder.manifest["complete"]:
            job.progress.say("the run is already complete")
            return LinkPredictor(read_run(folder, device))
        job.checkpoints = None if folder is None else Checkpoints(folder)
        if job.shards.count > 1:
            split = job.with_facts_on_disk(split)
        run = learn(job, split, chosen, false)
        record = {"options": asdict(chosen), **run.record, "inspection": inspection, "inputs": inputs}
        run = with_measurement(replace(run, record=record), chosen)
        if folder is not None:
            write_run(run, folder)
    return LinkPredictor(run)


@public
def cross_validate(data: Any, *, folds: int = 10, progress: bool = False, **options: Any) -> dict[str, Any]:
    """Pool all facts, test on each fold in turn, and give the mean metrics, their spread and each fold's."""
    chosen = TrainOptions(**options)
    chosen.refuse_idle(folds=True)
    chosen.refuse(
        "missing", "false_facts", *(["refit"] if chosen.refit else []), because="cross-validation keeps no model"
    )
    chosen = replace(chosen, refit=False)
    job, results = Job(choose_device(chosen.device), Progress(progress)), []
    whole = without_light_rows(read_split(data, chosen), chosen)
    if whole.graph.clock is not None:
        raise InputError("folds of a dated graph would leak the future: use train, or set time to none")
    chosen.refuse("step", because="the facts have no times")
    job.progress.say(short_summary(inspect_split(whole)))
    for fold, split in enumerate(split_folds(whole, holdout_rule(chosen), folds)):
        job.progress.say(f"fold {fold + 1} of {folds}")
        run = learn(job, split, chosen, calibrate=False)
        results.append(evaluate(run.measured_scorer, split, split.test, run.embedding.last))
        del results[-1]["by_relation"]

    def over_folds(how: Any, rows: list[dict[str, Any]]) -> dict[str, float]:
        return {name: float(how([row[name] for row in rows])) for name in results[0]["embedding"]}

    parts = {part: over_folds(np.mean, [result[part] for result in results]) for part in ("embedding", "last_iterate")}
    baselines = {
        name: over_folds(np.mean, [result["baselines"][name] for result in results]) for name in results[0]["baselines"]
    }
    spread = over_folds(np.std, results)
    return {
        **over_folds(np.mean, results),
        **parts,
        "baselines": baselines,
        "standard_deviation": spread,
        "folds": results,
    }


def _require_memory(job: Job, split: Split, settings: Settings, options: TrainOptions) -> None:
    graph, processes = split.graph, job.processes(settings)
    require_memory(for_training(graph, settings, job.device, processes), job.device)
    # The ensemble and the last iterate, and a refit's two. After a shared training on CPUs they are mapped from disk.
    tables = (4 if learned_parts(split, options) else 2) * (processes == 1 or job.device.type != "cpu")
    paths = options.paths and options.recipe != "paper"
    needs = after_training(graph, settings, len(split.valid), job.device, tables=tables, paths=paths)
    for device, needed in needs.items():
        require_memory(needed, device)


def _resumed(given: TrainOptions, folder: RunFolder) -> TrainOptions:
    saved = resumed_options(given, folder)
    return replace(saved, labels=given.labels) if given.labels is not None else saved  # a DataFrame is not saved


@contextmanager
def _begin(out: PathLike, resume: bool, split: Split, options: TrainOptions) -> Iterator[RunFolder]:
    with claim_run(out, "links", resume=resume) as folder:
        begin(folder, asdict(options), _fingerprint(split))
        with resumable():
            yield folder


def _fingerprint(split: Split) -> str:
    parts = [split.part(part) for part in PARTS]
    columns = [column for facts in parts for column in (facts.times, facts.weights) if column is not None]
    return facts_fingerprint(split.graph.entities, split.graph.relations, [facts.triples for facts in parts] + columns)
