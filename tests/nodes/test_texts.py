"""Text columns as features."""

from types import SimpleNamespace

import numpy as np
import pytest

import tercet

QUICK = {"target": "label", "epochs": 30, "hidden": 16, "layers": "own", "depth": 0, "reads": "features"}
WORDS = {"ash": "bakery", "elm": "garage", "oak": "library"}


def letters(number):
    return "".join(chr(ord("a") + int(digit)) for digit in f"{number:03}")


def test_words_are_features_and_serial_codes_are_not(planted, tmp_path):
    nodes, edges = planted(signal=0, homophily=1 / 3)
    nodes["name"] = [f"{letters(n)} {WORDS[label].title()}" for n, label in enumerate(nodes["label"])]
    nodes["code"] = [f"{label}-{n}" for n, label in enumerate(nodes["label"])]
    tercet.nodes.train(nodes, edges, **QUICK).save(tmp_path / "run")
    model = tercet.nodes.load(tmp_path / "run")
    assert model.evaluate()["accuracy"] == 1
    assert "set aside column 'code': no words of it were used" in model.reading["notes"]
    assert model.explain("n2").iloc[0][["name", "value", "label"]].tolist() == ["name", "library", "oak"]
    nodes.loc[2, "name"] = "The two garages"
    assert model.predict(nodes, edges)["prediction"][2] == "elm"


def test_a_text_model_is_asked_only_for_new_texts(planted, tmp_path, monkeypatch):
    nodes, edges = planted(signal=0, homophily=1 / 3)
    nodes["name"] = list(map(letters, range(300)))
    meanings, asked = dict(zip(nodes["name"], np.eye(3)[np.arange(300) % 3], strict=True)) | {"new": np.eye(3)[1]}, []

    def encode(texts, **_):
        asked.append(texts)
        return np.array([meanings[text] for text in texts])

    monkeypatch.setattr("tercet.text.encoder.load_encoder", lambda *_: SimpleNamespace(encode=encode))
    tercet.nodes.train(nodes, edges, **QUICK, text_model="encoder").save(tmp_path / "run")
    model = tercet.nodes.load(tmp_path / "run")
    assert model.evaluate(nodes, edges)["accuracy"] == 1
    nodes.loc[2, "name"] = "new"
    assert (model.predict(nodes, edges)["prediction"][2], asked[1:]) == ("elm", [["new"]])
    with pytest.raises(tercet.InputError, match="no column of the nodes is text"):
        tercet.nodes.train(nodes.drop(columns="name"), edges, **QUICK, text_model="encoder")
