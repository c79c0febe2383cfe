"""Node tasks on the facts that `train` reads."""

import numpy as np
import pandas as pd
import pytest

import tercet
from tercet import InputError
from tercet.nodes import read_graph

QUICK = {"target": "risk", "epochs": 25}
ONE_NETWORK = {"epochs": 2, "recipe": "paper", "preconditioner": "none"}
EX = "http://example.org/"


@pytest.fixture(scope="module")
def accounts():
    """An account is risky if it paid a casino. Every other one was paid by a casino, or only visited one."""
    ids, kind = [f"a{n}" for n in range(240)], np.arange(240) % 3
    facts = [(f"v{n}", "is", "Casino" if n % 2 else "Shop") for n in range(60)]
    for n, name in enumerate(ids):
        casino, shop, other = f"v{n % 29 * 2 + 1}", f"v{n % 29 * 2}", f"v{n % 23 * 2}"
        paid, payer, seen = [(casino, shop, other), (shop, casino, other), (shop, other, casino)][kind[n]]
        facts += [(name, "paid", paid), (payer, "paid", name), (name, "visited", seen)]
    nodes = pd.DataFrame({"id": ids, "risk": np.where(kind == 0, "high", "low")})
    return nodes, pd.DataFrame(facts, columns=["head", "relation", "tail"])


def turtle(path, facts, extra=""):
    lines = [f"ex:{head} ex:{relation} ex:{tail} ." for head, relation, tail in facts.to_numpy()]
    path.write_text("\n".join([f"@prefix ex: <{EX}> .", *lines, extra]))
    return path


def test_relations_and_directions_are_used_and_survive_saving(accounts, tmp_path):
    nodes, facts = accounts
    model = tercet.nodes.train(nodes, facts, **QUICK)
    assert model.evaluate()["accuracy"] == 1
    assert (len(model.ids), model.ids[:240], model.reading["labelled"]) == (302, nodes["id"].tolist(), 240)
    model.save(tmp_path / "run")
    more = pd.concat([facts[::-1], pd.DataFrame([["new", "paid", "v1"], ["v2", "paid", "new"]], columns=facts.columns)])
    more.loc[-1] = ["new", "visited", "v4"]
    more.loc[-2] = ["v4", "admires", "v6"]
    predicted = tercet.nodes.load(tmp_path / "run").predict(nodes, more).set_index("id")["prediction"]
    assert predicted[[*nodes["id"], "new"]].tolist() == [*nodes["risk"], "high"]
    links = model.explain("a0").set_index("name")["value"].to_dict()
    assert links == {"v1": "paid to it", "v0": "paid from it, visited to it"}


@pytest.mark.parametrize("spelling", [EX + "{}", "ex:{}", "{}"])
def test_rdf_with_its_literals_and_ids_in_any_spelling(accounts, tmp_path, spelling):
    nodes, facts = accounts
    path = turtle(tmp_path / "graph.ttl", facts, "ex:a1 ex:age 30, 40 . ex:v1 ex:age 7 .")
    graph = read_graph(nodes.assign(id=nodes["id"].map(spelling.format)), path, target="risk")
    assert (len(graph.ids), len(graph.graph.facts), graph.number_names) == (302, len(facts), [EX + "age"])
    assert graph.numbers[[1, graph.ids.index(EX + "v1")], 0].tolist() == [35, 7]
    without = read_graph(nodes, path, target="risk", ignore=["age", "visited"])
    assert (without.number_names, len(without.graph.facts)) == ([], len(facts) - 240)


@pytest.mark.parametrize("statement", ['ex:{} ex:rating "{}" .', "ex:{} a ex:{} .", "ex:{} ex:risk ex:level_{} ."])
def test_a_graph_that_states_the_target_does_not_give_it_away(accounts, tmp_path, statement):
    nodes, facts = accounts
    nodes = nodes.assign(
        risk=np.random.default_rng(0).permutation(nodes["risk"]), split=["train", "valid", "test"] * 80
    )
    stated = "\n".join(statement.format(*row) for row in nodes[["id", "risk"]].to_numpy())
    path = turtle(tmp_path / "graph.ttl", facts, stated)
    model = tercet.nodes.train(nodes, path, **QUICK, layers="residual", depth=1, neighbour_labels="hidden")
    assert any("the answer itself" in note for note in model.reading["notes"])
    assert model.evaluate(nodes, path)["auc"] == pytest.approx(model.evaluate()["auc"], abs=0.01)
    assert model.evaluate()["auc"] < 0.75


def test_several_files_are_several_relations(cli, accounts, tmp_path):
    nodes, facts = accounts
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    for relation, part in facts.groupby("relation"):
        part[["head", "tail"]].to_csv(tmp_path / f"{relation}.csv", index=False)
    files = [tmp_path / f"{name}.csv" for name in ("nodes", "paid", "visited", "is")]
    options = "--target", "risk", "--epochs", 2, "--neighbour-labels", "shown", "--out", tmp_path / "run"
    assert cli("nodes", "train", *files, *options).status == 0
    assert tercet.nodes.load(tmp_path / "run").run.model.relations == ["is", "paid", "visited"]
    assert cli("nodes", "predict", tmp_path / "run", *files, "--out", files[1]).status == 1


def test_ids_that_match_nothing_are_refused(accounts):
    nodes, facts = accounts
    with pytest.raises(InputError, match="no id of the node table, such as 'xa0'"):
        read_graph(nodes.assign(id="x" + nodes["id"]), facts, target="risk")


@pytest.mark.parametrize("form", ["class", "flag", "columns", "lists"])
def test_a_type_that_only_the_positives_have_is_a_leak_too(accounts, form):
    nodes, facts = accounts
    is_fraud = np.arange(240) % 7 == 0
    typed = pd.DataFrame({"head": nodes["id"][is_fraud], "relation": "is", "tail": "Fraud"})
    labels = {
        "class": {"y": np.where(is_fraud, "fraud", "ok")},
        "flag": {"is_fraud": is_fraud},
        "columns": {"fraud": is_fraud, "even": np.arange(240) % 2},
        "lists": {"y": [["fraud", "old"] if flag else ["old"] for flag in is_fraud]},
    }[form]
    model = tercet.nodes.train(nodes.assign(**labels), pd.concat([facts, typed]), target=list(labels), **ONE_NETWORK)
    assert model.reading["edges"] == len(facts)


def test_an_ignored_relation_stays_ignored_and_a_misnamed_one_is_refused(accounts):
    nodes, facts = accounts
    model = tercet.nodes.train(nodes, facts, target="risk", ignore="visited", **ONE_NETWORK)
    pd.testing.assert_frame_equal(model.predict(nodes, facts), model.predict().drop(columns="split"))
    with pytest.raises(InputError, match="'Paid', which the run does not know, and lack its 'paid'"):
        model.predict(nodes, facts.replace("paid", "Paid"))


def test_bare_ids_are_of_the_kind_that_heads_them():
    facts = pd.DataFrame({"user": np.arange(80) % 50, "action": ["buys", "views"] * 40, "item": np.arange(80)})
    nodes = pd.DataFrame({"user": np.arange(60)[::-1], "age": 30})
    graph = read_graph(nodes, facts)
    assert (graph.ids[0], {name.partition(":")[0] for name in graph.ids[60:]}) == ("59", {"item"})
    with pytest.raises(InputError, match="may be item:59 or user:59"):
        read_graph(nodes.rename(columns={"user": "id"}), facts)
