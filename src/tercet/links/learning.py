"""From a split to a finished run: train, gather evidence, blend, calibrate, measure, and learn the holdouts."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tercet.graph.arrays import no_triples
from tercet.graph.graph import Graph
from tercet.graph.holdouts import pooled
from tercet.graph.split import Split, TrainingSplit
from tercet.links.accounts import account_of_evidence, describe_evidence
from tercet.links.embedding.continuing import learn_holdouts
from tercet.links.embedding.job import Job
from tercet.links.embedding.recipes import choose_settings, epoch_work
from tercet.links.embedding.search import search
from tercet.links.embedding.trained import Embedding
from tercet.links.embedding.validation import Validator
from tercet.links.evidence.catalogue import SOURCES, rule_count
from tercet.links.models import Model
from tercet.links.options import TrainOptions
from tercet.links.ranking import metrics
from tercet.links.run import Refit, Run
from tercet.links.scoring.blend_fitting import fit_blend, refit_blend
from tercet.links.scoring.calibration_fitting import Calibrator, calibrate_against
from tercet.links.scoring.evaluation import evaluate, measures_anything
from tercet.links.scoring.exercises import (
    Exercise,
    even_folds,
    validation_exercise,
    validation_exercises,
    with_folds,
)
from tercet.links.scoring.newcomers import fit_newcomers, newcomer_exercise
from tercet.links.scoring.scorer import Scorer
from tercet.links.splitting import learned_parts
from tercet.progress import Progress

_FOR_FIGURES = 4  # exercises that calibrate the measured model, where the delivered one has others


def learn(
    job: Job, split: Split, options: TrainOptions, false: np.ndarray | None = None, calibrate: bool = True
) -> Run:
    training = split.for_training()
    settings, record = choose_settings(options, training, job.device), dict[str, Any]()
    if options.recipe == "best" and len(split.valid):
        embedding, record["trials"] = search(job, training, settings, options)
    else:
        embedding = job.train("training", training, settings)
    if len(split.valid):
        validator = Validator(training, options.seed, also_true=split.triples("test"))
        record["validation"] = {
            "triples": len(validator.triples),
            "candidates": validator.candidates,
            "last_iterate": metrics(validator.ranks(embedding.last)),
            "ensemble": metrics(validator.ranks(embedding.model)),
        }
    refit = _refit(job, split, embedding, options)
    run = Run(split=split, embedding=embedding, refit=refit, record=record)
    job.dismiss()

    exercises, newcomers, gains = _blended_exercises(Job(job.device, job.progress), training, run.embedding, options)
    sources, blend = tuple(exercises[0].scorer.sources), exercises[0].scorer.blend
    record |= account_of_evidence(split.graph, sources, blend, gains)
    run = replace(run, sources=sources, blend=blend, record=record)
    if sources:
        job.progress.say(describe_evidence(record, rule_count(sources)))
    if not calibrate:
        return run
    run, folds = _with_refitted_blend(run, newcomers, options)
    if false is None:
        run = _calibrated(run, exercises, folds, newcomers, options)
    else:
        exercise = validation_exercise(run.measured_scorer, training).with_mirrors_lent()
        verified = calibrate_against(exercise, false, options.seed)
        run = replace(run, calibration=verified, measured_calibration=verified)
    if run.calibration is None:
        job.progress.say("too few held-out or false triples to calibrate, so predictions will have no probability")
    return run


def with_measurement(run: Run, options: TrainOptions) -> Run:
    """The run with a record of how the model that never saw the holdouts ranks them."""
    split = run.split
    part = "test" if len(split.test) else "valid"
    if not measures_anything(run.measured_scorer, split.part(part)):
        return run
    result = evaluate(run.measured_scorer, split, split.part(part), run.embedding.last, sampled=not options.refit)
    return replace(
        run, record=run.record | {"before_refit" if options.refit else "evaluation": {"split": part, **result}}
    )


def _refit(job: Job, split: Split, embedding: Embedding, options: TrainOptions) -> Refit | None:
    """By default, a short course on the parts that tercet itself held out. On request, a new training on all."""
    if not (parts := learned_parts(split, options)):
        return None
    whole = pooled(split, parts)
    if options.refit:
        members = enumerate(embedding.members, 1)
        refitted = Embedding.joined(
            [job.train(f"refit_{n}", TrainingSplit(whole), each.repeated()) for n, each in members]
        )
    else:
        refitted = learn_holdouts(job, embedding, whole, split.graph.triples, split.triples(*parts))
    refitted = replace(refitted, last=refitted.model, members=embedding.members)  # its last iterate is not kept
    return Refit(parts, refitted)


def _with_refitted_blend(run: Run, newcomers: Exercise | None, options: TrainOptions) -> tuple[Run, list[Exercise]]:
    """Where folds train no embedding, the delivered model gets a blend of its own, from folds of all that it knows."""
    if run.refit is None or "test" not in run.refit.parts or run.blend is None or run.blend.reads_embedding:
        return run, []
    folds = even_folds(run.scorer, options)
    blend = refit_blend(folds if newcomers is None else [*folds, newcomers], options)
    for fold in folds:
        fold.scorer.blend = blend
    return replace(run, refit=replace(run.refit, blend=blend)), folds


def _calibrated(
    run: Run, exercises: list[Exercise], folds: list[Exercise], newcomers: Exercise | None, options: TrainOptions
) -> Run:
    """`folds` are those of the delivered model's own blend, if it has one."""
    calibrator = Calibrator(exercises[:_FOR_FIGURES] if folds else exercises, options)
    if (measured := calibrator.fit()) is None:
        return run
    delivered = measured
    if measured.meaning == "missing":
        if folds and (fitted := (own := Calibrator(folds, options)).fit()) is not None:
            delivered = own.refit(fitted, run.scorer, no_triples())
        elif run.refit is not None:
            test = run.split.triples("test") if "test" in run.refit.parts else no_triples()
            delivered = calibrator.refit(measured, run.scorer, test)
        if newcomers is not None and run.blend is not None:
            weights = fit_newcomers(newcomers, options.seed)
            measured, delivered = (replace(each, newcomers=weights) for each in (measured, delivered))
    return replace(run, calibration=delivered, measured_calibration=measured)


class _Exercises(NamedTuple):
    held_out: list[Exercise]
    """Those of the validation facts come first."""
    newcomers: Exercise | None
    gains: dict[str, float]


def _blended_exercises(job: Job, split: TrainingSplit, embedding: Embedding, options: TrainOptions) -> _Exercises:
    """Their scorers have the sources and the blend that they support."""
    scorer = Scorer(split.graph, embedding.model)
    if not options.paths or options.recipe == "paper":
        return _Exercises(validation_exercises(scorer, split), None, {})
    scorer.sources = [source for kind in SOURCES.values() if (source := kind.fit(scorer.knowledge, options))]
    quiet, settings = Job(job.device, Progress(False)), embedding.members[0].repeated()

    def train_fold(number: int, graph: Graph) -> Model:
        return quiet.train(f"fold_{number}", TrainingSplit(graph), settings).model

    exercises = with_folds(scorer, split, options, train_fold, settings.epochs * epoch_work(settings, split.graph))
    newcomers = newcomer_exercise(scorer, split, options.seed)
    further = [] if newcomers is None else [newcomers]
    blend, sources, gains = fit_blend([exercise.with_mirrors_lent() for exercise in exercises] + further, options)
    if blend is None:
        exercises = [exercise for exercise in exercises if exercise.tests_embedding]
    for exercise in exercises + further:
        exercise.scorer.blend, exercise.scorer.sources = blend, sources
    return _Exercises(exercises, newcomers, gains)
