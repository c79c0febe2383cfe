"""Named embeddings in the formats that other tools read."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tercet.errors import InputError
from tercet.io.writing.files import atomic_path, text_file
from tercet.paths import PathLike

FORMATS = {".parquet": "parquet", ".npz": "npz", ".txt": "word2vec", ".vec": "word2vec", ".tsv": "projector"}


def embedding_format(path: PathLike, format: str | None = None) -> str:
    """The format given, or else that of the extension."""
    choices = ", ".join(dict.fromkeys(FORMATS.values()))
    if format is None:
        format = FORMATS.get(Path(Path(path).name.lower().removesuffix(".gz")).suffix)
        if format is None:
            raise InputError(f"the extension must be one of {', '.join(FORMATS)}, or --format one of {choices}", path)
    if format not in FORMATS.values():
        raise InputError(f"format must be one of {choices}, got {format!r}")
    return format


def export_embeddings(
    path: PathLike,
    names: Sequence[str],
    vectors: np.ndarray,
    labels: Mapping[str, str] | None = None,
    format: str | None = None,
) -> list[Path]:
    """Write one float32 vector per name, with labels if any name has one. Returns the files written."""
    path, format = Path(path), embedding_format(path, format)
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
    with atomic_path(path) as partial:
        pyarrow.parquet.write_table(pa.table({**texts, "embedding": embedding}), partial)
    return [path]


def _npz(path: Path, texts: dict[str, list[str]], vectors: np.ndarray) -> list[Path]:
    arrays: dict = {f"{key}s": np.array(values, dtype=str) for key, values in texts.items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, embeddings=vectors, **arrays)
    return [path]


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
    """The vectors, their names, and the configuration by which TensorBoard finds both."""
    metadata = path.with_name(f"{path.stem}.metadata.tsv")
    config = path.with_name("projector_config.pbtxt")
    with text_file(path) as file:
        file.writelines(row + "\n" for row in _number_rows(vectors, "\t"))
    with text_file(metadata) as file:
        if len(texts) > 1:  # the projector expects a header just when there are several columns
            file.write("\t".join(texts) + "\n")
        for row in zip(*texts.values(), strict=True):
            file.write("\t".join(re.sub(r"\s", " ", text) for text in row) + "\n")
    tensor, names = (json.dumps(file.name, ensure_ascii=False) for file in (path, metadata))
    entry = f"embeddings {{\n  tensor_name: {tensor}\n  tensor_path: {tensor}\n  metadata_path: {names}\n}}\n"
    earlier = config.read_text(encoding="utf-8") if config.exists() else ""
    if entry not in earlier:
        with text_file(config) as file:
            file.write(earlier + entry)
    return [path, metadata, config]


def _number_rows(vectors: np.ndarray, separator: str) -> Iterator[str]:
    template = separator.join(["%.9g"] * vectors.shape[1])  # nine digits give every float32 back exactly
    return (template % tuple(row.tolist()) for row in vectors)
