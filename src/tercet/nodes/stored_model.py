"""A node model as a JSON description and named arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tercet.nodes.inputs.features import Encoder
from tercet.nodes.inputs.identity import Identity
from tercet.nodes.inputs.relations import Links
from tercet.nodes.inputs.structure import Structure
from tercet.nodes.inputs.texts import Sentences, TextColumn, TextEncoder
from tercet.nodes.leaks import Leak
from tercet.nodes.model import AnyNetwork, Blends, Model
from tercet.nodes.network import Architecture, Network
from tercet.nodes.objectives import Classification, MultiLabel, Objective, Regression
from tercet.nodes.residual import ResidualArchitecture, ResidualNetwork
from tercet.text.words import Vocabulary

type Stored = Mapping[str, Any]
type Arrays = Mapping[str, np.ndarray]
_BLENDS = ("own_graph", "other_graphs", "features_only")


def model_description(model: Model) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    if (encoder := model.encoder) is not None:
        inputs["features"] = {
            "number_names": encoder.number_names,
            "word_power": encoder.word_power,
            "word_norm": encoder.word_norm,
            "categories": encoder.levels,
            "column_scale": encoder.column_scale,
            "dates": encoder.dates,
            "from_edges": encoder.from_edges,
            "texts": [{"name": name, "grams": each.with_grams} for name, each in encoder.texts.by_column.items()],
            "text_model": encoder.texts.sentences and encoder.texts.sentences.model,
        }
    if (identity := model.identity) is not None:
        inputs["ids"] = {"degree_mean": identity.degree_mean, "degree_deviation": identity.degree_deviation}
    if (shape := model.structure) is not None:
        inputs["structure"] = {"means": shape.means, "deviations": shape.deviations, "triangles": shape.triangles}
    if model.links is not None:
        inputs["links"] = {"channels": model.links.channels, "neighbours": model.links.neighbours}
    leaks = [{"name": leak.name, "ends": leak.ends} for leak in model.leaks]
    return {
        "target": _target_description(model.objective),
        "edges": {
            "directed": model.directed,
            "unit_weight": model.unit_weight,
            "relations": model.relations,
            "leaks": leaks,
        },
        "inputs": inputs,
        "networks": list(map(_network_description, model.networks)),
        "blends": {
            name: [{"network": network, "multiple": multiple} for network, multiple in blend]
            for name, blend in zip(_BLENDS, model.blends, strict=True)
        },
    }


def _target_description(objective: Objective) -> dict[str, Any]:
    if isinstance(objective, Regression):
        return {"task": "regression", "mean": objective.mean, "deviation": objective.deviation, "log": objective.log}
    if isinstance(objective, Classification):
        return {"task": "classification", "classes": objective.classes, "lean": objective.lean}
    decisions = {"thresholds": objective.thresholds, "separator": objective.separator}
    return {"task": "multilabel", "classes": objective.classes, **decisions}


def _network_description(network: AnyNetwork) -> dict[str, Any]:
    shape = network.architecture
    common = {"operators": shape.operators, "depth": shape.depth}
    if isinstance(shape, ResidualArchitecture):
        return common | {"blocks": list(shape.widths), "channels": shape.channels}
    return common | {"reads": shape.reads, "propagation": shape.propagation}


def model_arrays(model: Model) -> dict[str, np.ndarray]:
    arrays = {
        name: parameter.cpu().numpy()
        for number, network in enumerate(model.networks)
        for name, parameter in _parameters(number, network).items()
    }
    if (encoder := model.encoder) is not None:
        arrays["features.word_columns"] = np.array(encoder.words, np.int64)
        arrays["features.word_weights"] = np.array(encoder.word_weights, np.float64)
        arrays["features.measure_columns"] = np.array(encoder.measures, np.int64)
        arrays["features.means"] = np.array(encoder.means, np.float64)
        arrays["features.deviations"] = np.array(encoder.deviations, np.float64)
        arrays["features.blank_flags"] = np.array(encoder.blanks, np.int64)
        for number, column in enumerate(encoder.texts.by_column.values()):
            arrays[f"texts.{number}.hashes"], arrays[f"texts.{number}.rarities"] = column.vocabulary
        if (sentences := encoder.texts.sentences) is not None:
            arrays |= {"sentences.hashes": sentences.hashes, "sentences.vectors": sentences.vectors}
    if model.identity is not None:
        arrays["ids.sample_edges"] = np.array(model.identity.sample_edges, np.int64)
    if model.positions is not None:
        arrays["positions"] = model.positions
    return arrays


def _parameters(number: int, network: AnyNetwork) -> dict[str, torch.Tensor]:
    layers: dict[str, torch.nn.Module]
    if isinstance(network, Network):
        layers, others = {"first": network.first, "second": network.second}, {}
    else:
        layers = {f"readers.{block}": layer for block, layer in network.readers.items()}
        layers |= {f"layers.{place}": layer for place, layer in enumerate(network.layers)} | {"last": network.last}
        others = {} if network.gates is None else {"gates": network.gates}
    named = {f"{name}.{kind}": getattr(layer, kind) for name, layer in layers.items() for kind in ("weight", "bias")}
    return {f"networks.{number}.{name}": parameter for name, parameter in (named | others).items()}


def stored_model(
    description: Stored, arrays: Arrays, ids: list[Any], train_rows: np.ndarray, train_targets: np.ndarray
) -> Model:
    inputs, edges = description["inputs"], description["edges"]
    shape, links = inputs.get("structure"), inputs.get("links")
    blends = ([(each["network"], each["multiple"]) for each in description["blends"][name]] for name in _BLENDS)
    return Model(
        objective=_objective(description["target"], train_targets),
        train_rows=train_rows,
        train_targets=train_targets,
        directed=edges["directed"],
        unit_weight=edges["unit_weight"],
        relations=edges["relations"],
        leaks=[Leak(leak["name"], leak["ends"]) for leak in edges["leaks"]],
        encoder=_encoder(inputs["features"], arrays) if "features" in inputs else None,
        identity=_identity(inputs["ids"], arrays, ids) if "ids" in inputs else None,
        structure=shape
        and Structure(means=shape["means"], deviations=shape["deviations"], triangles=shape["triangles"]),
        links=links and Links(channels=links["channels"], neighbours=links["neighbours"]),
        positions=arrays.get("positions"),
        networks=[_network(number, each, arrays) for number, each in enumerate(description["networks"])],
        blends=Blends(*blends),
    )


def _objective(target: Stored, train_targets: np.ndarray) -> Objective:
    if target["task"] == "classification":
        return Classification.of(target["classes"], train_targets, target["lean"])
    if target["task"] == "multilabel":
        undecided = MultiLabel.of(target["classes"], train_targets, target["separator"])
        return replace(undecided, thresholds=tuple(target["thresholds"]))
    return Regression(target["mean"], target["deviation"], target["log"])


def _encoder(stored: Stored, arrays: Arrays) -> Encoder:
    texts = {
        each["name"]: TextColumn(
            Vocabulary(arrays[f"texts.{at}.hashes"], arrays[f"texts.{at}.rarities"]), each["grams"]
        )
        for at, each in enumerate(stored["texts"])
    }
    sentences = None
    if stored["text_model"] is not None:
        sentences = Sentences(stored["text_model"], arrays["sentences.hashes"], arrays["sentences.vectors"])
    return Encoder(
        number_names=stored["number_names"],
        words=arrays["features.word_columns"].tolist(),
        word_power=stored["word_power"],
        word_weights=arrays["features.word_weights"].tolist(),
        word_norm=stored["word_norm"],
        measures=arrays["features.measure_columns"].tolist(),
        means=arrays["features.means"].tolist(),
        deviations=arrays["features.deviations"].tolist(),
        blanks=arrays["features.blank_flags"].tolist(),
        levels=stored["categories"],
        column_scale=stored["column_scale"],
        texts=TextEncoder(texts, sentences),
        dates=stored["dates"],
        from_edges=stored["from_edges"],
    )


def _identity(stored: Stored, arrays: Arrays, ids: list[Any]) -> Identity:
    return Identity(
        ids=[str(name) for name in ids],
        degree_mean=stored["degree_mean"],
        degree_deviation=stored["degree_deviation"],
        sample_edges=arrays["ids.sample_edges"].tolist(),
    )


def _network(number: int, stored: Stored, arrays: Arrays) -> AnyNetwork:
    def shape(layer: str) -> tuple[int, ...]:
        return arrays[f"networks.{number}.{layer}.weight"].shape

    common = {"operators": tuple(stored["operators"]), "depth": stored["depth"]}
    network: AnyNetwork
    if "blocks" in stored:
        (outputs, hidden), widths = shape("last"), {block: shape(f"readers.{block}")[1] for block in stored["blocks"]}
        sizes = {"widths": widths, "hidden": hidden, "outputs": outputs, "channels": stored["channels"]}
        network = ResidualNetwork(ResidualArchitecture(**common, **sizes))
    else:
        hidden, width = shape("first")
        sizes = {"inputs": width // len(stored["operators"]), "hidden": hidden, "outputs": shape("second")[0]}
        network = Network(Architecture(reads=stored["reads"], propagation=stored["propagation"], **common, **sizes))
    network.eval().requires_grad_(False)
    for name, parameter in _parameters(number, network).items():
        parameter.copy_(torch.tensor(arrays[name]))
    return network
