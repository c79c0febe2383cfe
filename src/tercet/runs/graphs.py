"""A graph and its holdouts as files of a run. The keys here are the format, whatever the classes call their fields."""

import hashlib
import json
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.graph.arrays import no_triples
from tercet.graph.attributes import Attribute
from tercet.graph.graph import Facts, Forecast, Graph, Kinds
from tercet.graph.rdf import Rdf
from tercet.graph.split import PARTS, Holdout, Split
from tercet.runs.folder import RunFolder

if TYPE_CHECKING:
    from tercet.runs.tensors import MappedTensors

NAMES, FACTS, _LITERALS = "names.json", "facts.safetensors", "literals.safetensors"
_RDF_FORMATS = ("N-Triples", "N-Quads", "Turtle", "TriG", "RDF/XML")


def write_split(split: Split, folder: RunFolder) -> None:
    graph, holdout, forecast = split.graph, split.holdout, split.graph.forecast
    names: dict[str, Any] = {
        "entities": graph.entities,
        "relations": graph.relations,
        "labels": graph.labels,
        "types": graph.types,
        "kinds": graph.kinds and graph.kinds.names,
        "undirected": graph.undirected,
        "clock": graph.clock,
        "forecast": forecast and {"step": forecast.step, "once": forecast.once, "fitted_until": forecast.fitted_until},
        "min_weight": graph.min_weight,
        "attributes": [
            {"name": name, "type": each.type, "texts": each.texts} for name, each in graph.attributes.items()
        ],
        "rdf": graph.rdf and _write_rdf(graph.rdf, folder),
        "holdout": None,
        "reading": graph.reading,
    }
    if holdout is not None:
        names["holdout"] = {
            "by": holdout.by,
            "parts": holdout.parts,
            "valid_share": holdout.valid_share,
            "test_share": holdout.test_share,
            "relations": holdout.relations,
        }
    arrays = {"kinds": None if graph.kinds is None else graph.kinds.of_entity}
    for part, facts in ({part: split.part(part) for part in PARTS} | {"light": graph.light}).items():
        arrays |= {part: facts.triples, f"{part}.times": facts.times, f"{part}.weights": facts.weights}
    for number, attribute in enumerate(graph.attributes.values()):
        arrays |= {f"attribute.{number}.entities": attribute.entities, f"attribute.{number}.values": attribute.values}
    folder.write_json(NAMES, names)
    folder.write_arrays(FACTS, {key: array for key, array in arrays.items() if array is not None})


def read_split(folder: RunFolder) -> Split:
    names, arrays = folder.read_json(NAMES), folder.read_arrays(FACTS)
    train, valid, test, light = (
        Facts(arrays.get(part, no_triples()), arrays.get(f"{part}.times"), arrays.get(f"{part}.weights"))
        for part in (*PARTS, "light")
    )
    forecast = names.get("forecast")
    graph = Graph(
        entities=names["entities"],
        relations=names["relations"],
        facts=train,
        undirected=tuple(names["undirected"]),
        clock=names["clock"],
        forecast=forecast and Forecast(forecast["step"], tuple(forecast["once"]), forecast["fitted_until"]),
        min_weight=names.get("min_weight"),
        light=light,
        kinds=None if names["kinds"] is None else Kinds(names["kinds"], arrays["kinds"]),
        attributes={each["name"]: _attribute(each, number, arrays) for number, each in enumerate(names["attributes"])},
        labels=names["labels"],
        types=names["types"],
        rdf=_read_rdf(names, folder),
        reading=names["reading"],
    )
    return Split(graph, valid, test, None if names["holdout"] is None else _holdout(names["holdout"]))


def facts_fingerprint(entities: list[str], relations: list[str], parts: list[np.ndarray]) -> str:
    """Of the facts that a training began on."""
    digest = hashlib.sha256(json.dumps([entities, relations, list(map(len, parts))]).encode())
    for array in parts:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _write_rdf(rdf: Rdf, folder: RunFolder) -> dict[str, Any]:
    if rdf.literals is not None:  # a file of its own, which only a query reads; the line end keeps it from being empty
        folder.write_arrays(_LITERALS, {"n_triples": np.frombuffer(rdf.literals() or b"\n", np.uint8)})
    return {
        "prefixes": rdf.prefixes,
        "literal_predicates": rdf.literal_predicates,
        "language": rdf.language,
        "hidden_labels": rdf.hidden_labels,
    }


def _read_rdf(names: dict[str, Any], folder: RunFolder) -> Rdf | None:
    if "rdf" not in names:  # version 1 kept neither literals nor prefixes
        return Rdf() if any(file["format"] in _RDF_FORMATS for file in names["reading"]["files"]) else None
    if (stored := names["rdf"]) is None:
        return None
    return Rdf(
        prefixes=stored["prefixes"],
        literals=partial(_text, folder.map_tensors(_LITERALS)) if folder.has(_LITERALS) else None,
        literal_predicates=tuple(stored["literal_predicates"]),
        language=stored["language"],
        hidden_labels=stored["hidden_labels"],
    )


def _text(file: MappedTensors) -> bytes:
    return file.get()["n_triples"].numpy().tobytes()


def _attribute(stored: dict[str, Any], number: int, arrays: dict[str, np.ndarray]) -> Attribute:
    entities, values = arrays[f"attribute.{number}.entities"], arrays[f"attribute.{number}.values"]
    return Attribute(type=stored["type"], entities=entities, values=values, texts=tuple(stored["texts"]))


def _holdout(stored: dict[str, Any]) -> Holdout:
    return Holdout(
        by=stored["by"],
        parts=tuple(stored["parts"]),
        valid_share=stored["valid_share"],
        test_share=stored["test_share"],
        relations=None if stored["relations"] is None else tuple(stored["relations"]),
    )
