"""Generated graphs with planted communities, of any size. Each has a tenth as many entities as facts."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

RELATIONS, COMMUNITY = 20, 100
_RELATIONS_OF_A_COMMUNITY = 4


def shifted(rng, entities, drawn):
    """Half the relations stay within a community, and half shift it by a fixed amount. Tails follow Zipf's law."""
    communities = entities // COMMUNITY
    heads = rng.permutation(entities)[(entities * rng.random(drawn) ** 1.5).astype(np.int64)]
    heads[:entities] = np.arange(entities)
    relations = rng.integers(RELATIONS, size=drawn)
    shifts = rng.integers(communities, size=RELATIONS) * (np.arange(RELATIONS) % 2)
    targets = (heads // COMMUNITY + shifts[relations]) % communities
    return heads, relations, targets * COMMUNITY + _zipf(rng, drawn)


def crossed(rng, entities, drawn):
    """Each community has a few relations, and each leads to some other community. Both ends are heavy-tailed."""
    communities, shape = entities // COMMUNITY, (entities // COMMUNITY, _RELATIONS_OF_A_COMMUNITY)
    activity = 1 + rng.pareto(1.5, entities)
    heads = np.concatenate([np.arange(entities), rng.choice(entities, drawn - entities, p=activity / activity.sum())])
    uses = heads // COMMUNITY, rng.integers(_RELATIONS_OF_A_COMMUNITY, size=drawn)
    targets = (np.arange(communities)[:, None] + rng.integers(1, communities, size=shape)) % communities
    names = rng.permutation(entities)
    return names[heads], rng.integers(RELATIONS, size=shape)[uses], names[targets[uses] * COMMUNITY + _zipf(rng, drawn)]


def _zipf(rng, count):
    return ((COMMUNITY + 1) ** rng.random(count)).astype(np.int64) - 1


# Name: (generator, facts drawn for each that is kept, as repeats are dropped)
GRAPHS = {"shifted": (shifted, 1.1), "crossed": (crossed, 1.5)}


def generate(path, facts, name="shifted"):
    facts, (generator, excess) = int(facts), GRAPHS[name]
    entities = facts // 10
    heads, relations, tails = generator(np.random.default_rng(0), entities, round(facts * excess))
    kept = np.sort(np.unique((heads * RELATIONS + relations) * entities + tails, return_index=True)[1])[:facts]
    table = pa.table({"head": heads[kept], "relation": relations[kept], "tail": tails[kept]})
    csv.write_csv(table, path, csv.WriteOptions(delimiter="\t", include_header=False))
    return {"facts": len(kept), "entities": entities}
