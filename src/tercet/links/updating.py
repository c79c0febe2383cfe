"""Adding facts, entities and relations to a trained run."""

from dataclasses import replace

import numpy as np

from tercet.graph.arrays import distinct_rows, occur_in
from tercet.graph.graph import Facts, Graph
from tercet.graph.holdouts import given_away, pooled
from tercet.graph.merging import extended
from tercet.graph.mirrors import mirror_families
from tercet.graph.split import Split
from tercet.links.embedding.continuing import learn_additions, with_blank_rows
from tercet.links.embedding.job import Job
from tercet.links.embedding.trained import Embedding
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.options import TrainOptions
from tercet.links.run import Run
from tercet.links.splitting import is_lighter


def update_run(run: Run, additions: Graph, job: Job) -> Run:
    """A new run, in which old ids keep their meaning. The delivered model and the measured one both learn the facts.

    In a forecast that reads the history they only join that, so that none can sway a score of an earlier time.
    """
    graph, added = extended(run.split.graph, additions)
    if graph.min_weight is not None and added.weights is not None:
        is_light = is_lighter(added, graph.min_weight, Facts.joined(run.graph.facts, graph.light))
        graph, added = replace(graph, light=Facts.joined(graph.light, added[is_light])), added[~is_light]
    only_history = graph.forecast is not None and run.blend is not None
    if graph.forecast is not None and not only_history and added.times is not None:
        latest = float(added.times.max(initial=graph.forecast.fitted_until))
        graph = replace(graph, forecast=replace(graph.forecast, fitted_until=latest))
    split = _with_facts(replace(run.split, graph=graph), added)
    grown = replace(run, split=split, sources=tuple(source.extended(graph) for source in run.sources))
    new_facts = len(Facts.joined(run.graph.facts, added).distinct(graph.undirected)) - len(run.graph.facts)
    counts = {
        "facts": new_facts,
        "already_known": len(added) - new_facts,
        "entities": len(graph.entities) - len(run.graph.entities),
        "relations": len(graph.relations) - len(run.graph.relations),
    }

    arrivals = distinct_rows(
        np.concatenate([graph.stated_by(each) for each in (run.split.valid, run.split.test, added)])
    )

    def taught(embedding: Embedding, before: Graph, after: Graph) -> Embedding:
        if only_history:
            return with_blank_rows(embedding, after)
        new = arrivals[occur_in(arrivals, after.triples) & ~occur_in(arrivals, before.triples)]
        return (
            learn_additions(job, embedding, after, before.triples, new)
            if len(new)
            else with_blank_rows(embedding, after)
        )

    refit = run.refit and replace(run.refit, embedding=taught(run.refit.embedding, run.graph, grown.graph))
    record = run.record | {"updates": [*run.record.get("updates", []), counts]}
    grown = replace(grown, embedding=taught(run.embedding, run.split.graph, split.graph), refit=refit, record=record)
    return _with_new_relations(grown) if counts["relations"] else grown


def _with_facts(split: Split, added: Facts) -> Split:
    """A held-out fact joins the training facts if it is added, or if an added one gives it away."""
    graph, stated = split.graph, split.graph.stated_by(added)
    everything = pooled(split)
    everything = everything.with_facts(Facts.joined(everything.facts, added))
    families, learned, held = mirror_families(everything), [graph.facts], {}
    for part in ("valid", "test"):
        facts = split.part(part)
        if facts.times is None:
            spent = occur_in(facts.triples, stated)
            if split.holdout is not None and part in split.holdout.parts:
                spent |= given_away(facts.triples, stated[~occur_in(stated, graph.triples)], families)
        else:  # a model that knows later events would be measured on its own past
            spent = facts.times <= (-np.inf if added.times is None else added.times.max(initial=-np.inf))
        learned.append(facts[spent])
        held[part] = facts[~spent]
    facts = Facts.joined(*learned, added).distinct(graph.undirected)
    return replace(split, graph=graph.with_facts(facts), valid=held["valid"], test=held["test"])


def _with_new_relations(run: Run) -> Run:
    """Except in a forecast, rules are mined again. The blend and calibration take the new relations as typical."""
    graph = run.split.graph
    options = TrainOptions(**{name: run.record["options"][name] for name in ("recipe", "effort", "seed")})
    sources, relations = run.sources, len(graph.relations)
    if graph.forecast is None:
        sources = tuple(
            RuleEvidence.fit(Knowledge(graph), options) if isinstance(each, RuleEvidence) else each for each in sources
        )
    return replace(
        run,
        sources=sources,
        blend=run.blend and run.blend.with_relations(2 * relations),
        refit=run.refit and replace(run.refit, blend=run.refit.blend and run.refit.blend.with_relations(2 * relations)),
        calibration=run.calibration and run.calibration.with_relations(relations),
        measured_calibration=run.measured_calibration and run.measured_calibration.with_relations(relations),
    )
