import json

import numpy as np
import pytest
from link_graphs import COMPANY, named

import tercet

NEWCOMER = [("tove_ek", "member_of", "search_team"), ("tove_ek", "reports_to", "gus_okafor")]


def test_a_new_entity_gets_sound_predictions_and_old_ones_keep_theirs(company):
    before = company.scores(heads=["mira_holt"], relations=["speaks"])
    updated = company.update(NEWCOMER)
    assert updated.predict(head="tove_ek", relation="works_in")["tail"][0] == "engineering"
    assert updated.score(NEWCOMER)["known"].all()
    assert updated.evaluate()["mrr"] > company.evaluate()["mrr"] - 0.02
    assert "tove_ek" not in company.entities
    assert np.array_equal(before, company.scores(heads=["mira_holt"], relations=["speaks"]))


def test_a_new_relation_is_learnt_with_its_rules(company):
    facts = [
        (person, "staff_of", team) for person, relation, team in tercet.read_triples(COMPANY) if relation == "member_of"
    ]
    updated = company.update([fact for row, fact in enumerate(facts) if row % 8])
    answers = updated.predict(questions=[(person, "staff_of", None) for person, _, _ in facts[::8]], top=1)
    assert np.mean(answers["tail"] == [team for _, _, team in facts[::8]]) > 0.8
    assert "member_of" in updated.explain(*facts[8])["rule"].str.cat()


def test_a_held_out_fact_that_is_added_stops_being_held_out(company):
    fact = named(company.run.split, "test")[0]
    updated = company.update([fact])
    assert updated.evaluate()["triples"] == company.evaluate()["triples"] - 1
    assert updated.score([fact])[["known", "held_out"]].to_numpy().tolist() == [[True, False]]


def test_known_facts_change_nothing(company):
    assert company.update(named(company.run.split, "train")[:5]).evaluate() == company.evaluate()


def test_the_command_leaves_the_old_run_as_it_was(cli, company_run, tmp_path):
    before = {path.name: path.read_bytes() for path in company_run.iterdir()}
    (tmp_path / "new.tsv").write_text("".join("\t".join(fact) + "\n" for fact in NEWCOMER))
    added = json.loads(cli("update", company_run, tmp_path / "new.tsv", "--out", tmp_path / "run", "--json").out)
    assert (added["facts"], added["entities"], added["relations"]) == (2, 1, 0)
    assert "tove_ek" in tercet.load(tmp_path / "run").entities
    assert cli("update", company_run, tmp_path / "new.tsv", "--out", company_run).status == 1
    assert before == {path.name: path.read_bytes() for path in company_run.iterdir()}


def test_labels_name_the_old_entities(tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\na,Ada\nb,Twin\nc,Twin\nr,knows\n")
    model = tercet.train([("a", "r", "b"), ("b", "r", "c")], labels=tmp_path / "labels.csv", dim=2, epochs=1)
    updated = model.update([("Ada", "knows", "d"), ("a", "r", "d")])
    assert (updated.entities, named(updated.run.split, "train")[2:]) == (["a", "b", "c", "d"], [("a", "r", "d")])
    with pytest.raises(tercet.InputError, match="2 meanings"):
        model.update([("Twin", "r", "a")])


@pytest.mark.parametrize("mirror", ["r", "m"])
@pytest.mark.usefixtures("short_fits")
def test_a_new_fact_does_not_give_a_held_out_one_away(mirror):
    pairs = [(f"p{a}", f"p{b}") for a, b in np.random.default_rng(0).integers(60, size=(300, 2)) if a < b]
    model = tercet.train([fact for a, b in pairs for fact in ((a, "r", b), (b, mirror, a))], dim=2, epochs=1)
    test = named(model.run.split, "test")
    head, _, tail = test[0]
    updated = model.update(test[:1])
    assert set(named(updated.run.split, "test")) == {fact for fact in test if set(fact[::2]) != {head, tail}}
    assert len(updated.run.split.graph.triples) == len(model.run.split.graph.triples) + 2
