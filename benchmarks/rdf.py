"""Types and the ontology: hidden types, planted type errors, and suggested superclasses."""

import argparse
import random
from pathlib import Path

from harness import save_result
from journal import print_row

import tercet
from tercet.graph.rdf import RDF_TYPE, RDFS

SINGS, MEMBER_OF, PERSON, SONG, BAND = (
    f"http://api.stardog.com/{name}" for name in ("sings", "memberOf", "Person", "Song", "Band")
)
SUBCLASS, DISJOINT = f"{RDFS}subClassOf", "http://www.w3.org/2002/07/owl#disjointWith"


def of_type(facts, type):
    return {head for head, relation, tail in facts if (relation, tail) == (RDF_TYPE, type)}


def heads_of(facts, wanted):
    return {head for head, relation, _ in facts if relation == wanted}


def hidden_types(facts, seed):
    """The first type that is suggested for each of ten singers who are in no band, once their types are hidden."""
    soloists = (of_type(facts, PERSON) & heads_of(facts, SINGS)) - heads_of(facts, MEMBER_OF)
    hidden = random.Random(seed).sample(sorted(soloists), 10)
    model = tercet.train([fact for fact in facts if fact[0] not in hidden or fact[1] != RDF_TYPE], seed=seed)
    firsts = [model.predict(singer, RDF_TYPE, top=1)["tail"][0] for singer in hidden]
    return {"person": firsts.count(PERSON), "song": firsts.count(SONG), "evidence": model.summary()["evidence"]}


def with_type_errors(facts, seed):
    """The facts with five errors of each of four kinds, and those errors."""
    rng, bands = random.Random(seed), sorted(of_type(facts, BAND))
    singers = rng.sample(sorted(of_type(facts, PERSON) & heads_of(facts, SINGS)), 5)
    songs = rng.sample(sorted(of_type(facts, SONG)), 10)
    turned = rng.sample([fact for fact in facts if fact[1] == SINGS and not {*fact} & {*singers, *songs}], 5)
    planted = [
        *((singer, RDF_TYPE, SONG) for singer in singers),
        *((song, MEMBER_OF, rng.choice(bands)) for song in songs[:5]),
        *((song, RDF_TYPE, PERSON) for song in songs[5:]),
        *(fact[::-1] for fact in turned),
    ]
    replaced = {*turned, *((singer, RDF_TYPE, PERSON) for singer in singers)}
    replaced |= {(song, RDF_TYPE, SONG) for song in songs[5:]}
    return [fact for fact in facts if fact not in replaced] + planted, planted


def planted_errors(facts, seed):
    spoiled, planted = with_type_errors(facts, seed)
    doubts = tercet.train(spoiled, seed=seed).doubts(top=25)
    return {"in_top_25": len(set(planted) & set(zip(doubts["head"], doubts["relation"], doubts["tail"], strict=True)))}


def superclasses(path, seed):
    """What is wrong with the five best superclasses of each named class, by a plain walk up the hierarchy."""
    facts, model = tercet.read_triples(path), tercet.train(path, seed=seed)
    disjoint = {pair for a, relation, b in facts if relation == DISJOINT for pair in ((a, b), (b, a))}
    parents = {}
    for child, relation, parent in facts:
        if relation == SUBCLASS:
            parents.setdefault(child, []).append(parent)

    def above(name):
        return {name}.union(*map(above, parents.get(name, ())))

    questions = [(name, SUBCLASS, None) for name in parents if not name.startswith("_:")]
    listed = model.predict(questions=questions, top=5)
    pairs = list(zip(listed["head"], listed["tail"], strict=True))
    return {
        "suggested": len(pairs),
        "disjoint": sum(any((a, b) in disjoint for a in above(low) for b in above(high)) for low, high in pairs),
        "implied": sum(high in above(low) for low, high in pairs),
        "blank": sum(high.startswith("_:") for _, high in pairs),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds rdf/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments, results = parser.parse_args(), {}
    music = tercet.read_triples(arguments.data / "rdf/music.ttl.gz")
    tasks = (superclasses, arguments.data / "rdf/pizza.owl.gz"), (hidden_types, music), (planted_errors, music)
    for seed in arguments.seeds:
        for task, data in tasks:
            result = results.setdefault(task.__name__, {})[seed] = task(data, seed)
            print_row(task.__name__, f"seed {seed}", str(result))
    save_result("rdf", results)


if __name__ == "__main__":
    main()
