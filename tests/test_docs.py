"""Each page's `python` blocks, and the `tercet` lines of its `sh` blocks, run in order from a scratch folder."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page_name(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=page_name)
def test_examples_run(page, cli, tmp_path, monkeypatch, request):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    if page.name != "README.md" and not any("assert" in code for _, code in blocks):
        request.getfixturevalue("short_fits")  # these examples need only run, whatever they predict
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in blocks:
        if "torch_geometric" in code:
            pytest.importorskip("torch_geometric")
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for command in re.split(r"^(?=tercet )", code.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
            outcome = cli(*shlex.split(command, comments=True)[1:])
            assert outcome.status == 0, f"{command}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
