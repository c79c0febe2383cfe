from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import InputError, read_triples
from tercet.io.tables.table import read_table
from tercet.io.tables.times import read_times

ANCHOR = datetime(2024, 3, 31, 13, 5, 9)  # its day cannot be a month
MOMENTS = st.lists(st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)), max_size=3)
SPELLINGS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d.%m.%Y %H:%M",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %B %Y",
    "%b %d, %Y",
    "%d-%b-%Y",
    "%a %b %d %H:%M:%S +0000 %Y",
]


def times(cells):
    return read_times(read_table(pd.DataFrame({"when": cells})), 0)


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(moments=MOMENTS)
def test_dates_in_any_spelling_match_strptime(spelling, moments):
    cells = [moment.strftime(spelling) for moment in [*moments, ANCHOR]]
    expected = [datetime.strptime(cell, spelling).replace(tzinfo=UTC).timestamp() for cell in cells]
    np.testing.assert_array_equal(times([*cells, None, "NA"]).values, [*expected, np.nan, np.nan])


@pytest.mark.parametrize(
    ("cells", "values", "notation"),
    [
        (["1700000000", "0"], [1.7e9, 0], "seconds"),
        ([1700000000500], [1700000000.5], "milliseconds"),
        (["3", "-1", "2.5"], [3, -1, 2.5], "steps"),
        ([1999, 2004], [1999, 2004], "steps"),
        (["1970-01-01T02:00:00+01:00", "1970-01-02"], [3600, 86400], "dates"),
        (pd.to_datetime(["1970-01-01 02:00"]).tz_localize("Etc/GMT-1"), [3600], "dates"),
        ([datetime(1970, 1, 2).date(), None], [86400, np.nan], "dates"),
    ],
)
def test_numbers_zones_and_typed_dates(cells, values, notation):
    read = times(cells)
    np.testing.assert_array_equal(read.values, values)
    assert read.notation == notation


@pytest.mark.parametrize(
    ("cells", "line", "cause"),
    [
        (["01/01/2024", "01/02/2024"], 3, "01/02/2024 .* day or the month first"),
        (["13/01/2024", "01/13/2024"], 3, "'01/13/2024' .* is not a time"),
        (["2024-03-01", "2024-31-03"], 3, "'2024-31-03' .* is not a time"),
        (["2024-03-01", "soon"], 3, "'soon' .* is not a time.*--time none"),
        (["soon", "2024-03-01"], 2, "'soon'"),
        (["3", "inf"], 3, "'inf'"),
    ],
)
def test_a_doubtful_time_is_refused(write, cells, line, cause):
    path = write("a.csv", "source,target,date\n" + "".join(f"a,b,{cell}\n" for cell in cells))
    with pytest.raises(InputError, match=cause) as refusal:
        read_triples(path)
    assert refusal.value.line == line
    assert len(read_triples(path, time="none")) == 1


def test_a_spreadsheets_count_of_days_is_a_date_under_that_header(write):
    dates, steps = (read_triples(write("a.csv", f"from,to,{title}\na,b,25570.5\n")).graph for title in ("date", "step"))
    assert (dates.clock, dates.facts.times[0], steps.clock, steps.facts.times[0]) == ("date", 129_600, "step", 25570.5)
