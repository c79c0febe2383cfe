from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from link_graphs import COMPANY

import tercet

HOSTILE = '</td></svg><script>alert("x")</script> $\\frac &amp;'
TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "p", "div", "table", "tr", "th", "td", "img"}
TAGS |= {"svg", "circle", "text", "span", "b"}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


def offline_page(cli, run):
    assert cli("report", run).status == 0
    page = Page(run / "report.html")
    assert page.tags <= TAGS
    assert page.addresses
    assert all(address.startswith("data:") for address in page.addresses)
    return page.text


@pytest.mark.usefixtures("short_fits")
def test_a_link_report_shows_the_run_with_names_as_text(cli, tmp_path):
    facts = [(h + HOSTILE, r + HOSTILE, t + HOSTILE) for h, r, t in tercet.read_triples(COMPANY)]
    result = tercet.train(facts, out=tmp_path, dim=16, epochs=5).evaluate(last=True)
    text = offline_page(cli, tmp_path)
    for expected in (f"{result['mrr']:.4f}", f"{result['last_iterate']['mrr']:.4f}", "1,082 triples", "(confidence 0."):
        assert expected in text
    assert f"\nlives_in{HOSTILE}\n" in text
    assert f"mira_holt{HOSTILE}" in text


@pytest.mark.parametrize(
    ("facts", "options"),
    [([("?", "r", "?")], {}), (COMPANY, {"refit": True}), (COMPANY, {"recipe": "paper"})],
    ids=["tiny", "refit", "paper"],
)
@pytest.mark.usefixtures("short_fits")
def test_runs_without_holdouts_or_rules_have_a_report(cli, tmp_path, facts, options):
    tercet.train(facts, out=tmp_path, dim=2, epochs=2, **options)
    assert "Map of the entities" in offline_page(cli, tmp_path)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_node_report(cli, tmp_path, task):
    x = np.random.default_rng(0).normal(size=120)
    ids = [f"{at}{HOSTILE}" for at in range(120)]
    nodes = pd.DataFrame(
        {"id": ids, "x": x, "y": np.where(x > 0, HOSTILE, "low") if task == "classification" else 2 * x}
    )
    model = tercet.nodes.train(nodes, pd.DataFrame({"source": ids[1:], "target": ids[:-1]}), target="y", recipe="paper")
    model.save(tmp_path)
    text = offline_page(cli, tmp_path)
    assert f"{model.evaluate()['accuracy' if task == 'classification' else 'rmse']:.4f}" in text
    assert ids[7] in text


def test_a_report_replaces_only_an_earlier_report(cli, tmp_path):
    tercet.train([("a", "r", "b")], out=tmp_path, dim=2, epochs=1)
    assert cli("report", tmp_path).status == cli("report", tmp_path).status == 0
    (tmp_path / "report.html").write_text("my notes")
    assert cli("report", tmp_path).status == 1
    assert (tmp_path / "report.html").read_text() == "my notes"
