"""Named embeddings in the formats that other tools read."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import quote

import numpy as np

from tercet.errors import InputError
from tercet.io.writing.files import atomic_path, binary_file, format_suffix, is_gzip_name, text_file
from tercet.io.writing.projector import write_projector
from tercet.paths import PathLike, user_path

FORMATS = {".parquet": "parquet", ".npz": "npz", ".txt": "word2vec", ".vec": "word2vec", ".tsv": "projector"}
_NEVER_GZIPPED = {"npz": "NumPy", "projector": "TensorBoard"}  # and who could not read it
_BYTES_PER_CHARACTER = 4  # in NumPy's arrays of text
_PADDED_AT_ONCE, _MOST_PADDED_BYTES, _MOST_PADDING = 2**24, 2**30, 100


def embedding_format(path: PathLike, format: str | None = None) -> str:
    """The format given, or else that of the extension. Call it before long work, to refuse a bad name early."""
    choices, named = ", ".join(dict.fromkeys(FORMATS.values())), FORMATS.get(format_suffix(path))
    format = format or named
    if format is None:
        raise InputError(f"the extension must be one of {', '.join(FORMATS)}, or --format one of {choices}", path)
    if format not in FORMATS.values():
        raise InputError(f"format must be one of {choices}, got {format!r}")
    if named in ("parquet", "npz") and format != named:  # the extensions of text say less
        raise InputError(f"the extension says {named}, and the format asked for is {format}: change one", path)
    if format in _NEVER_GZIPPED and is_gzip_name(path):
        raise InputError(f"{_NEVER_GZIPPED[format]} cannot read this format gzipped: leave out .gz", path)
    return format


def export_embeddings(
    path: PathLike,
    names: Sequence[str],
    vectors: np.ndarray,
    labels: Mapping[str, str] | None = None,
    format: str | None = None,
) -> list[Path]:
    """Write one float32 vector per name, with labels if any name has one. Returns the files written."""
    path, format = user_path(path), embedding_format(path, format)
    if len(vectors) != len(names):
        raise ValueError(f"{len(names)} names for {len(vectors)} vectors")
    vectors = np.ascontiguousarray(vectors, dtype=np.float32).reshape(len(names), -1)
    texts = {"name": list(names)}
    if labels and any(name in labels for name in names):
        texts["label"] = [labels.get(name, name) for name in names]
    writers = {"parquet": _parquet, "npz": _npz, "word2vec": _word2vec, "projector": _projector}
    return writers[format](path, texts, vectors)


def _parquet(path: Path, texts: dict[str, list[str]], vectors: np.ndarray) -> list[Path]:
    import pyarrow as pa
    import pyarrow.parquet

    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    with binary_file(path) as file:
        pyarrow.parquet.write_table(pa.table({**texts, "embedding": embedding}), file)
    return [path]


def _npz(path: Path, texts: dict[str, list[str]], vectors: np.ndarray) -> list[Path]:
    """Without pickle, NumPy pads every text to the longest. So the texts are compressed, and the vectors are not."""
    for key, values in texts.items():
        lengths = np.fromiter(map(len, values), np.int64)
        padded = int(lengths.max()) * len(values) * _BYTES_PER_CHARACTER
        if padded > _MOST_PADDED_BYTES and lengths.max() > _MOST_PADDING * lengths.mean():
            cause = f"one {key} is {lengths.max():,} characters long, so NumPy would need {padded / 1e9:,.1f} GB"
            raise InputError(f"{cause} to load the {key}s: export to .parquet", path)
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(zipfile.ZipInfo("embeddings.npy"), "w", force_zip64=True) as file:
            np.lib.format.write_array(file, vectors)
        for key, values in texts.items():
            with archive.open(f"{key}s.npy", "w", force_zip64=True) as file:
                _write_texts(file, values)
    return [path]


def _write_texts(file: IO[bytes], texts: list[str]) -> None:
    """As an .npy array, a block at a time."""
    dtype = np.dtype(f"<U{max(1, *map(len, texts))}")
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": (len(texts),)})
    rows = max(1, _PADDED_AT_ONCE // dtype.itemsize)
    for start in range(0, len(texts), rows):
        file.write(np.array(texts[start : start + rows], dtype).tobytes())


def _word2vec(path: Path, texts: dict[str, list[str]], vectors: np.ndarray) -> list[Path]:
    """The format ends a name at white space, so that is percent-encoded; `%` is too, which keeps names distinct."""
    names = texts["name"]
    if any(re.search(r"\s", name) for name in names):
        names = [re.sub(r"[\s%]", lambda found: quote(found[0]), name) for name in names]
    with text_file(path) as file:
        file.write(f"{vectors.shape[0]} {vectors.shape[1]}\n")
        file.writelines(f"{name} {row}\n" for name, row in zip(names, _number_rows(vectors, " "), strict=True))
    return [path]


def _projector(path: Path, texts: dict[str, list[str]], vectors: np.ndarray) -> list[Path]:
    return write_projector(path, texts, _number_rows(vectors, "\t"))


def _number_rows(vectors: np.ndarray, separator: str) -> Iterator[str]:
    template = separator.join(["%.9g"] * vectors.shape[1])  # nine digits give every float32 back exactly
    return (template % tuple(row.tolist()) for row in vectors)
