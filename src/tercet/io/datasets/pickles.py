"""Pickles from other people, read without running anything that they name."""

import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from tercet.errors import InputError
from tercet.io.tables.streams import open_bytes


class _Record:
    """Stands in for a NumPy or SciPy object: keeps what the pickle says of it, and does nothing with that."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    def build(self) -> np.ndarray:
        _, shape, kind, fortran_order, data = self.state
        dtype = np.dtype(str(kind.arguments[0])).newbyteorder(kind.state[1])
        if dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}, and only numbers are read")
        values = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype)
        return values.reshape(shape, order="F" if fortran_order else "C").astype(dtype.newbyteorder("="))


class _SparseRows(_Record):
    def build(self) -> Any:
        from scipy.sparse import csr_matrix

        parts = tuple(self.state[name].build() for name in ("data", "indices", "indptr"))
        matrix = csr_matrix(parts, shape=self.state["_shape"])
        matrix.check_format(full_check=True)
        return matrix


_CONTAINERS: dict[tuple[str, str], type] = {
    (module, kind.__name__): kind for module in ("builtins", "__builtin__") for kind in (list, dict, set, frozenset)
}
_CONTAINERS |= {("collections", "defaultdict"): defaultdict, ("collections", "OrderedDict"): OrderedDict}
_STAND_INS = {
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
    ("numpy", "ndarray"): _Record,
    ("numpy", "dtype"): _Record,
    ("scipy.sparse.csr", "csr_matrix"): _SparseRows,
    ("scipy.sparse._csr", "csr_matrix"): _SparseRows,
}


class _Unpickler(pickle.Unpickler):
    arrays = False

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _CONTAINERS:
            return _CONTAINERS[module, name]
        if self.arrays and (module, name) in _STAND_INS:
            # A class of its own each time, as a pickle can set attributes on whatever it is handed.
            return type(name, (_STAND_INS[module, name],), {})
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is read")


def load_pickle(path: str | Path, *, arrays: bool = False) -> Any:
    """Numbers, text and plain containers, from a file that may be compressed or written by Python 2.

    With `arrays`, the pickle may instead be one NumPy array of numbers or one SciPy CSR matrix.
    """
    with open_bytes(Path(path)) as stream:
        unpickler = _Unpickler(stream, encoding="latin-1")
        unpickler.arrays = arrays
        try:
            value = unpickler.load()
            return value.build() if isinstance(value, _Array | _SparseRows) else value
        except InputError:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(f"cannot read the pickle: {error}", path) from error
