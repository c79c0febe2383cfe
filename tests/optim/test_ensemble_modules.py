"""ParameterEnsemble on modules that are lazy, pruned or hooked, or that take several arguments."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from tercet import ParameterEnsemble

pytestmark = pytest.mark.usefixtures("seeded_float64")


def moved(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter))


@pytest.mark.parametrize("kind", ["linear", "batch norm", "graph"])
def test_a_lazy_layer_joins_the_average_once_it_has_run(kind, pyg):
    later = {"linear": nn.LazyLinear(3), "batch norm": nn.LazyBatchNorm1d(), "graph": pyg.Linear(-1, 3)}[kind]
    module, x = nn.ModuleDict({"used": nn.LazyLinear(3), "later": later}), torch.randn(6, 4)
    ensemble = ParameterEnsemble(module)
    output = module["used"](x)
    ensemble.update()
    averaged = ensemble.averaged()
    torch.testing.assert_close(averaged["used"](x), output)
    averaged["later"](x)
    assert nn.parameter.is_lazy(later.weight)
    ParameterEnsemble(module).load_state_dict(ensemble.state_dict())

    output = later(x)
    ensemble.update()
    torch.testing.assert_close(ensemble.averaged()["later"](x), output)


@pytest.mark.parametrize("pruned_at", [(0,), (1,), (0, 1, 2)], ids=["before", "between updates", "ever further"])
@pytest.mark.parametrize("made_permanent", [False, True])
def test_pruned_weights_are_the_average_under_the_latest_mask(pruned_at, made_permanent):
    layer, x, snapshots = nn.Linear(8, 4), torch.randn(6, 8), []
    ensemble, weight = ParameterEnsemble(layer), layer.weight
    for update in range(3):
        moved(layer)
        if update in pruned_at:
            prune.l1_unstructured(layer, "weight", amount=0.3)
        snapshots.append(weight.detach().clone())
        ensemble.update()
    expected = torch.stack(snapshots).mean(0) * layer.weight_mask
    if made_permanent:
        prune.remove(layer, "weight")
    averaged = ensemble.averaged()
    torch.testing.assert_close(averaged.weight, expected)
    torch.testing.assert_close(averaged(x), x @ expected.T + averaged.bias)


def test_a_state_that_holds_an_averaged_mask_still_loads():
    layer = prune.l1_unstructured(nn.Linear(8, 4), "weight", amount=0.5)
    ensemble = ParameterEnsemble(layer)
    ensemble.update()
    state = ensemble.state_dict()
    state["average"]["weight_mask"] = torch.full((4, 8), 0.5)
    ensemble.load_state_dict(state)
    assert ensemble.averaged().weight_mask.equal(layer.weight_mask)


@pytest.mark.parametrize("wrap", [lambda out: out, lambda out: {"all": [out]}, lambda out: SimpleNamespace(last=out)])
def test_a_hook_may_keep_an_activation(wrap):
    module, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(6, 4)
    module[0].register_forward_hook(lambda layer, _, output: setattr(layer, "kept", wrap(output)))
    ensemble = ParameterEnsemble(module)
    output = module(x)
    kept = module[0].kept
    ensemble.update()
    torch.testing.assert_close(ensemble.averaged()(x), output)
    assert module[0].kept is kept


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("normalise", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_computed_weight(normalise):
    layer, x = normalise(nn.Linear(4, 3)), torch.randn(6, 4)
    ensemble = ParameterEnsemble(layer)
    ensemble.update()
    output = layer(x)
    moved(layer)
    torch.testing.assert_close(ensemble.averaged()(x), output)


@pytest.mark.parametrize("form", ["tuple", "dictionary", "Data"])
@pytest.mark.parametrize("kind", ["GCN", "Sequential"])
def test_batches_feed_a_module_of_several_arguments(form, kind, pyg):
    from torch_geometric.data import Data

    if kind == "GCN":
        module = pyg.GCN(4, 5, num_layers=2, norm="batch_norm").eval()
        conv = module.convs[0]
    else:
        conv = pyg.GCNConv(4, 5)
        steps = [(conv, "x, edge_index, edge_weight -> x"), nn.BatchNorm1d(5)]
        module = pyg.Sequential("x, edge_index, edge_weight", steps).eval()
    graph = {"x": torch.randn(9, 4), "edge_index": torch.randint(9, (2, 30)), "edge_weight": torch.rand(30)}
    batch = {"tuple": tuple(graph.values()), "dictionary": graph, "Data": Data(**graph, y=torch.ones(9))}[form]
    averaged = ParameterEnsemble(module).averaged([batch])
    (norm,) = (each for each in averaged.modules() if isinstance(each, nn.BatchNorm1d))
    torch.testing.assert_close(norm.running_mean, conv(**graph).mean(0))
    assert not averaged.training
    with pytest.raises(ValueError, match="needs the arguments x, edge_index"):
        ParameterEnsemble(module).averaged([graph["x"]])


def test_a_loaders_targets_are_not_fed_to_the_module():
    x = torch.randn(8, 2)
    averaged = ParameterEnsemble(nn.BatchNorm1d(2)).averaged([[x, torch.ones(8)]])
    torch.testing.assert_close(averaged.running_mean, x.mean(0))
