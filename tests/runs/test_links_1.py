"""Link runs of format version 1 have no checksums, so their files are checked against each other."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import DAMAGE

import tercet

SAVED = Path(__file__).parents[1] / "saved_runs" / "links-1"


@pytest.mark.parametrize("how", ["zeroed", "truncated"])
@pytest.mark.parametrize("name", ["weights.safetensors", "facts.safetensors", "paths.safetensors"])
def test_damage_is_named(cli, tmp_path, name, how):
    run = shutil.copytree(SAVED, tmp_path / "run")
    (run / name).write_bytes(DAMAGE[how]((run / name).read_bytes(), None))
    outcome = cli("predict", run, "--head", "mira_holt", "--relation", "lives_in")
    assert (outcome.status != 0, outcome.out) == (True, "")
    assert name in outcome.err


def test_saved_again_it_gives_the_same_answers(tmp_path):
    old = tercet.load(SAVED)
    old.save(tmp_path)
    scored = [model.score(SAVED / "test.tsv")[["score", "probability"]] for model in (old, tercet.load(tmp_path))]
    np.testing.assert_array_equal(*scored)
    assert tercet.load(tmp_path).evaluate() == old.evaluate()
