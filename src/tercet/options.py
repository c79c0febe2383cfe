"""The base of every set of options: declared once, for the CLI, the Python API and the saved run."""

import math
import operator
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from tercet.errors import InputError, UnknownOptionError

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}


def bounded(default: Any, **bounds: float) -> Any:
    """A numeric option with limits, each one of `at_least`, `above`, `at_most` and `below`."""
    return field(default=default, metadata={"bounds": bounds})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each field against its type and bounds. The docstring under a field is its help in the CLI."""

    def __new__(cls, **given: Any) -> Self:
        UnknownOptionError.check(given, (option.name for option in fields(cls)))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for option in fields(self):
            value = _as_declared(option.name, getattr(self, option.name), hints[option.name])
            for bound, limit in option.metadata.get("bounds", {}).items():
                if value is not None and not _BOUNDS[bound](value, limit):
                    raise InputError(f"{option.name} must be {bound.replace('_', ' ')} {limit}, got {value}")
            object.__setattr__(self, option.name, value)

    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults. Naming a default is the same as not naming it."""
        values = {option.name: (getattr(self, option.name), option.default) for option in fields(self)}
        return {name: value for name, (value, default) in values.items() if _differs(value, default)}

    def refuse(self, *names: str, because: str) -> None:
        """Refuse these options, if stated, rather than ignore them."""
        for name in names:
            if name in self.stated():
                raise InputError(f"{name} does not apply here: {because}")


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else value != default  # a table cannot be compared with None


def _as_declared(name: str, value: Any, hint: Any) -> Any:
    """The value as the plain Python type that `hint` names, so that it survives a trip through JSON."""
    if get_origin(hint) is Union:
        kinds = [kind for kind in get_args(hint) if kind is not NoneType]
        if value is None or len(kinds) > 1:
            return value
        hint = kinds[0]
    if get_origin(hint) is Literal and value not in get_args(hint):
        raise InputError(f"{name} must be one of {', '.join(map(str, get_args(hint)))}, got {value!r}")
    if get_origin(hint) is tuple:
        return (value,) if isinstance(value, str) else tuple(value)
    if hint is int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise InputError(f"{name} must be a whole number, got {value!r}")
    if hint is float and not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, got {value!r}")
    if hint is bool and value not in (True, False):
        raise InputError(f"{name} must be True or False, got {value!r}")
    return hint(value) if hint in (int, float, bool, str) else value
