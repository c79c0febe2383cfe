"""Numbers and their digits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Missing values as R, pandas, databases and spreadsheets write them. Among texts they are texts: `None` may be a class.
GAPS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "–", "—", "?", ".")


def is_gap(text: pa.ChunkedArray) -> np.ndarray:
    """For each cell, whether it is blank or says that a value is missing."""
    return pc.is_in(pc.utf8_lower(text), pa.array([*GAPS, None])).to_numpy()


def widened(values: np.ndarray) -> np.ndarray:
    """float32 as the float64 with the same shortest digits: 0.1, where a cast gives 0.10000000149."""
    return pa.array(values).cast(pa.string()).cast(pa.float64()).to_numpy()


def parse_numbers(text: pa.ChunkedArray, mark: str) -> np.ndarray:
    """float64 per cell, NaN where it is not a number with this decimal mark. The other mark may group thousands."""
    group = "," if mark == "." else "."
    text = pc.replace_substring(text, "−", "-")
    digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’\x{{a0}}\x{{202f}}]\d{{3}})+)"
    number = rf"(?i)^[-+]?(?:(?:{digits}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring_regex(text, rf"[{group} '’\x{{a0}}\x{{202f}}]", "")
    return pc.replace_substring(text, mark, ".").cast(pa.float64()).to_numpy()
