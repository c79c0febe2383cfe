import dataclasses
import json

import pandas as pd
import pytest

import tercet
from tercet import InputError
from tercet.io.options import ReadOptions
from tercet.io.sources import read_split

CHAIN = [(a, b) for a, b in zip("abcd", "bcde", strict=True)]
RATINGS = pd.DataFrame({"userId": [1, 2], "movieId": [1, 3]})


def described(graph):
    def values(attribute):
        pairs = zip(attribute.entities.tolist(), attribute.values.tolist(), strict=True)
        return [(graph.entities[at], attribute.texts[value] if attribute.texts else value) for at, value in pairs]

    return {name: (attribute.type, values(attribute)) for name, attribute in graph.attributes.items()}


def test_further_columns_become_attributes(write):
    rows = [
        "id;name;type;height;born;postcode;tags;bio;empty",
        "a;Ada;x;1,5;1970-01-02;007;red|blue;first words;",
        "a;Ada;y;1,5;1970-01-02;007;red|blue;;",
        "b;;;NA;;007;red;more words;",
        "c;;;2;;;;other words;",
        "d;;;;;;;last words;",
        "stranger;Stranger;;;;;;;",
    ]
    graph = tercet.read_triples(CHAIN, labels=write("a.csv", "\n".join(rows))).graph
    assert (graph.labels, graph.types, graph.entities) == ({"a": "Ada"}, {"x": ["a"], "y": ["a"]}, list("abcde"))
    assert described(graph) == {
        "height": ("number", [("a", 1.5), ("c", 2)]),
        "born": ("date", [("a", 86400)]),
        "postcode": ("category", [("a", "007"), ("b", "007")]),
        "tags": ("category", [("a", "red"), ("a", "blue"), ("b", "red")]),
        "bio": ("text", [("a", "first words"), ("b", "more words"), ("c", "other words"), ("d", "last words")]),
    }


def test_a_stray_text_among_numbers_is_pointed_out():
    labels = pd.DataFrame({"id": list("abcd"), "mass": ["1", "2", "3", "4 kg"]})
    report = tercet.inspect(CHAIN, labels=labels)
    assert report["attributes"] == {"mass": "number"}
    assert "'4 kg' in column 'mass' is not a number" in report["notes"][0]


def test_a_frame_of_labels_survives_being_recorded():
    options = ReadOptions(labels=pd.DataFrame({"tags": [["x", "y"]]}, index=pd.Index(["a"], name="node")))
    options = ReadOptions(**dataclasses.asdict(options))
    assert json.loads(json.dumps(dataclasses.asdict(options)))["labels"] == "a DataFrame"
    assert described(read_split(CHAIN, options).graph) == {"tags": ("category", [("a", "x"), ("a", "y")])}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("movieId,title\n1,Tides\n", {}),
        ("id,label\nmovie:1,Tides\n", {}),
        ("id,label,type\n1,Tides,Movie\n", {}),
        ("title,movieId\nTides,1\n", {"kinds": ("viewer", "movie")}),
    ],
)
def test_labels_find_their_kind(write, text, options):
    assert tercet.read_triples(RATINGS, labels=write("a.csv", text), **options).labels == {"movie:1": "Tides"}


def test_a_bare_id_of_two_kinds_is_refused(write):
    assert tercet.read_triples(RATINGS, labels=write("a.csv", "id,label\n3,Tides\n")).labels == {"movie:3": "Tides"}
    with pytest.raises(InputError, match="line 2: the id '1' may be movie:1 or user:1"):
        tercet.read_triples(RATINGS, labels=write("a.csv", "id,label\n1,Tides\n"))


def test_literals_become_attributes(write):
    turtle = """@prefix : <a:> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
    :x :near :y ; :height 3, 4.5 ; :built "1970-01-02"^^xsd:date ; :colour "red"@en . :lone :height 9 ."""
    assert described(tercet.read_triples(write("a.ttl", turtle)).graph) == {
        "a:height": ("number", [("a:x", 3), ("a:x", 4.5)]),
        "a:built": ("date", [("a:x", 86400)]),
        "a:colour": ("category", [("a:x", "red")]),
    }
