"""What is known of entities besides their links."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

AttributeType = Literal["number", "date", "category", "text"]


@dataclass(frozen=True, eq=False)
class Attribute:
    """Value i belongs to entities[i]. An entity may have no value, or several."""

    type: AttributeType
    entities: np.ndarray
    """int32."""
    values: np.ndarray
    """float64 for numbers, and for dates as seconds since 1970; for categories and text, int32 positions in `texts`."""
    texts: tuple[str, ...] = ()
