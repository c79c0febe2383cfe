"""The pieces of the link benchmarks that each run in a process of their own and print one JSON object."""

import json
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import tercet
from tercet.devices import product
from tercet.graph.split import PARTS, TrainingSplit
from tercet.io.sources import read_split
from tercet.links.embedding.course import Course
from tercet.links.embedding.recipes import choose_settings
from tercet.links.embedding.trainer import Trainer
from tercet.links.evidence.counts import CountEvidence
from tercet.links.options import TrainOptions
from tercet.links.scoring.blend_fitting import fit_blend
from tercet.links.scoring.evaluation import evaluate
from tercet.links.scoring.exercises import validation_exercise

BATCH = 1024


def clock(work, device="cpu"):
    start = time.perf_counter()
    work()
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def trainer_of(split, settings, device):
    return Trainer(Course.of(split, settings), settings, torch.device(device))


def factory(graph, reciprocals=False):
    from pykeen.triples import CoreTriplesFactory

    ids = torch.from_numpy(graph.triples).long()
    return CoreTriplesFactory(ids, len(graph.entities), len(graph.relations), create_inverse_triples=reciprocals)


def pykeen_ranking(model, split, **options):
    from pykeen.evaluation import RankBasedEvaluator

    train, valid, test = (torch.from_numpy(split.triples(part)).long() for part in PARTS)
    result = RankBasedEvaluator().evaluate(
        model, test, additional_filter_triples=[train, valid], use_tqdm=False, **options
    )
    names = {"mrr": "inverse_harmonic_mean_rank"} | {f"hits@{k}": f"hits_at_{k}" for k in (1, 3, 10)}
    return {ours: result.get_metric(f"both.realistic.{theirs}") for ours, theirs in names.items()}


def pykeen_kvsall(data, dim="256", device="cpu"):
    """One KvsAll epoch and the filtered test ranking, with ComplEx, reciprocals, Adam and no regulariser."""
    from pykeen.models import ComplEx
    from pykeen.training import LCWATrainingLoop

    split = read_split(data)
    train = factory(split.graph, reciprocals=True)
    model = ComplEx(
        triples_factory=train, embedding_dim=int(dim) // 2, loss="bcewithlogits", regularizer=None, random_seed=0
    ).to(device)
    loop = LCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer="adam",
        optimizer_kwargs={"lr": 0.1},
        automatic_memory_optimization=False,
    )
    epoch = clock(lambda: loop.train(train, num_epochs=1, batch_size=BATCH, use_tqdm=False, pin_memory=False), device)
    return {"epoch": epoch, "ranking": clock(lambda: pykeen_ranking(model, split, batch_size=BATCH), device)}


def tercet_kvsall(data, dim="256", device="cpu"):
    """The same epoch, set-up included, and its three matrix products alone by each kernel."""
    split, dim = TrainingSplit(read_split(data).graph), int(dim)
    result = {}
    for name, bfloat16 in (("float32", False), ("default", True)):
        options = TrainOptions(recipe="paper", dim=dim, epochs=1, layer_norm=False, bfloat16=bfloat16)
        settings = choose_settings(options, split)
        result[name] = clock(lambda settings=settings: trainer_of(split, settings, device).run_epoch(), device)
    steps = len(Course.of(split, settings).batches)
    queries, table = (torch.randn(rows, dim, device=device) for rows in (BATCH, len(split.graph.entities)))
    for name, multiply in (("products_torch", torch.mm), ("products_onednn", product)):

        def three(multiply=multiply):
            scores = multiply(queries, table.T)
            multiply(scores, table)
            multiply(queries.T, scores)

        result[name] = steps * statistics.median(clock(three, device) for _ in range(9))
    return result


def agreement(run):
    """PyKEEN's evaluator on tercet's scores, beside tercet's own metrics."""
    from pykeen.models.baseline import EvaluationOnlyModel

    model = tercet.load(run, "cpu")
    split, entities, relations = model.run.split, np.array(model.entities), np.array(model.relations)

    class Borrowed(EvaluationOnlyModel):
        def score_t(self, hr_batch, **_):
            return torch.from_numpy(model.scores(heads=entities[hr_batch[:, 0]], relations=relations[hr_batch[:, 1]]))

        def score_h(self, rt_batch, **_):
            return torch.from_numpy(model.scores(tails=entities[rt_batch[:, 1]], relations=relations[rt_batch[:, 0]]))

    borrowed = Borrowed(factory(split.graph))
    borrowed.register_buffer("anchor", torch.zeros(1))  # PyKEEN finds a model's device from its tensors
    theirs, ours = pykeen_ranking(borrowed, split, batch_size=256), model.evaluate()
    return {name: {"pykeen": value, "tercet": ours[name]} for name, value in theirs.items()}


def without_ties(run):
    """Test MRR with a blend that is not told whether the two entities are already linked."""
    run = tercet.load(run, "cpu").run
    CountEvidence.linear = tuple(name for name in CountEvidence.linear if not name.endswith("_way"))
    scorer = replace(run.measured_scorer, blend=None)
    scorer.blend, scorer.sources, _ = fit_blend([validation_exercise(scorer, run.split.for_training())], TrainOptions())
    return evaluate(scorer, run.split, run.split.test)["mrr"]


def ensemble_share(data):
    """The share of a default epoch that the ensemble's updates take."""
    split = TrainingSplit(read_split(data).graph)
    trainer = trainer_of(split, choose_settings(TrainOptions(), split), "cpu")
    trainer.run_epoch()
    spent, update = [], trainer.ensemble.update
    trainer.ensemble.update = lambda **losses: spent.append(clock(lambda: update(**losses)))
    epoch = clock(trainer.run_epoch)
    return {"epoch": epoch, "share": sum(spent) / epoch}


def latency(run):
    """Seconds for one call on a loaded model, over 200 test facts."""
    model = tercet.load(Path(run), "cpu")
    test = model.run.split.test.triples
    facts = test[np.random.default_rng(0).choice(len(test), 200)]
    named = [(model.entities[h], model.relations[r], model.entities[t]) for h, r, t in facts]
    calls = {
        "predict_tail": lambda h, r, t: model.predict(head=h, relation=r),
        "predict_head": lambda h, r, t: model.predict(relation=r, tail=t),
        "predict_relation": lambda h, r, t: model.predict(head=h, tail=t),
        "explain": model.explain,
    }
    result = {}
    for name, call in calls.items():
        call(*named[0])
        times = [clock(lambda call=call, fact=fact: call(*fact)) for fact in named]
        result[name] = {"median": statistics.median(times), "p95": float(np.quantile(times, 0.95))}
    return result


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
