"""Node runs saved in version 1 open whole, and get the checks that their contents allow."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import tercet
from tercet.errors import DamagedRunError

SAVED = Path(__file__).parents[1] / "saved_runs" / "nodes-1"
MEMBERS = Path(__file__).parents[2] / "examples" / "members"


def test_it_predicts_what_it_did_also_once_saved_again(tmp_path):
    old, written = tercet.nodes.load(SAVED), pd.read_csv(SAVED / "predictions.csv").drop(columns="split")
    old.save(tmp_path)
    for model in (old, tercet.nodes.load(tmp_path)):
        for predictions in (model.predict(), model.predict(MEMBERS)):
            pd.testing.assert_frame_equal(predictions[written.columns], written, atol=1e-5, check_dtype=False)
        assert model.evaluate()["accuracy"] == 0.7
        assert model.chosen["share"] > 0 < len(model.history())


def arrays(change):
    return lambda path: save_file({name: change(name, array) for name, array in load_file(path).items()}, path)


def values(change):
    return lambda path: path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", arrays(lambda name, array: array * 0)),
        ("weights.safetensors", arrays(lambda name, array: array * (name != "0.second.weight"))),
        ("weights.safetensors", arrays(lambda name, array: array * float("nan"))),
        ("weights.safetensors", arrays(lambda name, array: array[1:].copy())),
        ("nodes.safetensors", arrays(lambda name, array: array * 0)),
        ("nodes.safetensors", arrays(lambda name, array: array * 2 if name == "output" else array)),
        ("ids.json", values(lambda ids: ids[1:])),
        ("training.json", values(lambda record: record | {"target": "age"})),
        ("model.json", values(lambda model: model | {"task": "regression"})),
        *[(path.name, lambda path: path.write_text("{}")) for path in sorted(SAVED.glob("[imntw]*"))],
    ],
)
def test_damage_is_named(tmp_path, name, damage):
    run = shutil.copytree(SAVED, tmp_path / "run")
    damage(run / name)
    with pytest.raises(DamagedRunError) as refusal:
        tercet.nodes.load(run)
    assert refusal.value.path.name == name
