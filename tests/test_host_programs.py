"""Inside another program: its settings, threads and slips change no result in silence."""

import copy
import inspect
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from link_graphs import COMPANY
from shortcuts import shortened_fits

import tercet
from tercet.links.options import TrainOptions
from tercet.public import ReadOnlyList, public

MEMBERS = COMPANY.with_name("members")


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": lambda: default_dtype(torch.float64),
    "bfloat16": lambda: default_dtype(torch.bfloat16),
    "meta device": lambda: torch.device("meta"),
}


def settings_in_force():
    product = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
    return product.dtype, product.device, product.requires_grad, product.is_inference()


def link_job():
    model = tercet.train(COMPANY, epochs=2, dim=8, effort=0.1)
    return model.predict("mira_holt", "lives_in", top=50)[["score", "probability"]].to_numpy()


def node_model(**options):
    return tercet.nodes.train(MEMBERS, **{"target": "sport", "epochs": 3, "layers": "separate", "hidden": 4} | options)


def node_job():
    model = node_model(gamma=1)
    return np.append(model.predict(MEMBERS).filter(like="probability").to_numpy(), model.metrics["test"]["loss"])


@pytest.fixture(scope="module", params=[link_job, node_job])
def job(request):
    with shortened_fits():
        return request.param, request.param()


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.usefixtures("short_fits")
def test_the_callers_settings_change_no_result_and_stay_as_they_were(job, setting):
    work, expected = job
    with SETTINGS[setting]():
        before = settings_in_force()
        np.testing.assert_array_equal(work(), expected)
        assert settings_in_force() == before


@pytest.mark.usefixtures("short_fits", "two_threads")
@pytest.mark.parametrize("work", [link_job, node_job])
def test_two_threads_get_the_result_of_one_and_the_global_generator_is_left_alone(work):
    expected = work()
    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        for result in [pool.submit(work) for _ in range(2)]:
            np.testing.assert_array_equal(result.result(), expected)
    assert torch.get_rng_state().equal(state)


def test_under_another_default_dtype_stated_precision_is_kept_and_other_threads_keep_theirs():
    @public
    def dtypes():
        counts = torch.arange(3)
        implied = counts / 2, torch.tensor(0.5), torch.where(counts > 0, 1.0, 0.0), torch.zeros(1), counts.sqrt()
        stated = counts.double(), torch.as_tensor(np.ones(1)), torch.cat([counts.to(torch.float64)]) / 2
        with ThreadPoolExecutor(1) as pool:
            elsewhere = pool.submit(torch.zeros, 1).result()
        return {each.dtype for each in implied}, {each.dtype for each in (*stated, elsewhere)}

    with default_dtype(torch.float64):
        assert dtypes() == ({torch.float32}, {torch.float64})


def test_a_misspelt_keyword_gets_the_nearest_name_among_keywords_and_options():
    @public
    class Model:
        def plain(self, top=1):
            return top

        def with_options(self, progress=False, **options):
            return TrainOptions(**options)

    for call, typed, meant in [("plain", "tpo", "top"), ("with_options", "progres", "progress")]:
        with pytest.raises(TypeError, match=f"no option '{typed}'; did you mean '{meant}'"):
            getattr(Model(), call)(**{typed: 1})
    with pytest.raises(tercet.InputError, match="did you mean 'epochs'") as refusal:
        Model().with_options(epoch=2)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


@pytest.mark.parametrize(
    "change", ["sort", "reverse", "clear", "pop", random.shuffle, np.random.default_rng(0).shuffle]
)
def test_a_read_only_list_is_a_list_that_keeps_its_order(change):
    names = ReadOnlyList(["b", "a", "c", "d"])
    with pytest.raises(TypeError, match="sorted"):
        getattr(names, change)() if isinstance(change, str) else change(names)
    assert names == copy.deepcopy(names) == pickle.loads(pickle.dumps(names)) == ["b", "a", "c", "d"]
    assert (names.index("a"), sorted(names)[0], names[:1] + names[3:]) == (1, "a", ["b", "d"])


@pytest.mark.parametrize(
    "options",
    [
        {"growth": 2.0},
        {"trigger": 0.5},
        {"layer_norm": False},
        {"negatives": 7, "strategy": "1vsall"},
        {"negatives": 7, "recipe": "paper"},
        {"effort": 2, "recipe": "paper"},
        {"effort": 2, "epochs": 3, "paths": False},
        {"ensemble_start": 3, "ensemble": "none"},
        {"holdout_relations": "knows", "holdout": 0},
    ],
    ids=str,
)
def test_a_link_option_without_effect_is_refused_and_its_default_is_not(options):
    idle = next(iter(options))
    with pytest.raises(tercet.InputError, match=f"^{idle} does not apply"):
        TrainOptions(**options).refuse_idle()
    TrainOptions(**options | {idle: getattr(TrainOptions, idle)}).refuse_idle()


def scramble(value):
    """Change in place whatever can be changed."""
    if isinstance(value, dict | list):
        for item in list(value.values() if isinstance(value, dict) else value):
            scramble(item)
        with suppress(TypeError):
            value.clear()
    elif isinstance(value, np.ndarray):
        value[:] = value[::-1].copy()
    elif hasattr(value, "iloc"):
        value.iloc[:] = value.iloc[::-1].to_numpy()


def test_nothing_that_a_node_model_hands_out_can_change_it():
    model = node_model()

    def everything():
        values = [getattr(model, name) for name in ("ids", "classes", "reading", "chosen", "metrics", "labels")]
        return [*values, model.embeddings(), model.evaluate(), model.predict(MEMBERS)["prediction"]]

    before = copy.deepcopy(everything())
    scramble(everything())
    for now, then in zip(everything(), before, strict=True):
        assert now.equals(then) if hasattr(now, "equals") else np.array_equal(now, then)


def test_a_node_option_that_cannot_apply_is_refused_and_its_default_is_not(cli):
    model, graph = node_model(), tercet.nodes.read_graph(MEMBERS, target="sport")
    refused = {
        "did you mean 'epochs'": lambda: node_model(epoch=2),
        "did you mean 'resume'": lambda: node_model(resum=True),
        "did you mean 'encoding'": lambda: model.predict(encodng="cp1252"),
        "did you mean 'trial'": lambda: model.history(trail=0),
        "damping does not apply": lambda: node_model(preconditioner="none", damping=0.1),
        "gamma does not apply": lambda: node_model(recipe="paper", preconditioner="none", gamma=1),
        "encoding does not apply": lambda: model.predict(encoding="cp1252"),
        "needs a node table": lambda: model.evaluate(edges=MEMBERS / "edges.csv"),
        "target does not apply": lambda: tercet.nodes.train(graph, target="district"),
    }
    for cause, call in refused.items():
        with pytest.raises(tercet.InputError, match=cause):
            call()
    assert model.predict(encoding=None, directed=False).equals(model.predict())
    assert "contradicts" in cli("nodes", "predict", "run", "--json", "--format", "csv").err
    assert "extension says csv" in cli("nodes", "predict", "run", "--json", "--out", "a.csv").err


def test_every_public_signature_can_be_inspected():
    classes = tercet.LinkPredictor, tercet.nodes.NodePredictor, tercet.ParameterEnsemble, tercet.KFAC
    members = [member for owner in (tercet, tercet.nodes, *classes) for _, member in inspect.getmembers(owner)]
    signatures = [inspect.signature(member) for member in members if inspect.isfunction(member)]
    assert any("top" in signature.parameters for signature in signatures)
