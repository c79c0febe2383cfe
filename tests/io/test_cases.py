import json
from pathlib import Path

import pytest

import tercet

CASES = Path(__file__).parents[1] / "cases" / "triples"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))
CAUSES = {
    "error_cp1252.csv": "not UTF-8.*--encoding",
    "error_empty.tsv": "is empty",
    "error_empty_cell.csv": "relation cell is empty",
    "error_four_columns.tsv": "4 columns and no known header.*--columns",
    "error_header_only.tsv": "no triples below the header",
    "error_short_row.tsv": "2 columns where 3 are needed",
    "error_head_tail_relation.txt": "looks like the relation.*--columns 0 2 1$",
    "error_unknown_kinds.csv": "share ids.*--kinds clinic supplier",
}


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "triples" in case])
def test_a_file_reads_as_its_author_meant(name):
    case = EXPECTED[name]
    triples = tercet.read_triples(CASES / name, **case.get("options", {}))
    assert sorted(map(list, triples)) == sorted(case["triples"])
    assert triples.skipped_literals == case.get("skipped_literals", 0)
    assert triples.events == case.get("events", len(triples))


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "error" in case])
def test_a_bad_file_is_refused_with_its_line_and_cause(name):
    with pytest.raises(tercet.InputError, match=CAUSES[name]) as refusal:
        tercet.read_triples(CASES / name)
    assert refusal.value.path == CASES / name
    if "line" in EXPECTED[name]:
        assert refusal.value.line == EXPECTED[name]["line"]
