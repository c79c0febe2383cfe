"""Embeddings for TensorBoard's projector: the vectors, and two side files that the user did not name."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from tercet.errors import InputError
from tercet.io.formulas import guarded
from tercet.io.writing.files import text_file

_CONFIG = "projector_config.pbtxt"


def write_projector(path: Path, texts: dict[str, list[str]], rows: Iterable[str]) -> list[Path]:
    """The configuration keeps what it holds. It also notes the metadata's checksum, to know that file as tercet's."""
    metadata, config = path.with_name(f"{path.stem}.metadata.tsv"), path.with_name(_CONFIG)
    table, entries = _metadata(texts), _earlier_entries(config)
    if metadata.exists():
        earlier = metadata.read_bytes()
        if earlier != table.encode() and _receipt(metadata, earlier) not in entries:
            cause = "the export needs this name, and the file is not as an earlier export left it"
            raise InputError(f"{cause}: move it, or name another output", metadata)
        entries = entries.replace(_receipt(metadata, earlier), "")
    entry = f"embeddings {{\n  tensor_name: {_quoted(path)}\n  tensor_path: {_quoted(path)}\n"
    entry += f"  metadata_path: {_quoted(metadata)}\n}}\n"
    if entry not in entries:
        entries += entry

    with text_file(path) as file:
        file.writelines(row + "\n" for row in rows)
    with text_file(metadata) as file:
        file.write(table)
    with text_file(config) as file:
        file.write(entries + _receipt(metadata, table.encode()))
    return [path, metadata, config]


def _metadata(texts: dict[str, list[str]]) -> str:
    lines = ["\t".join(texts)] if len(texts) > 1 else []  # the projector expects a header just for several columns
    for row in zip(*texts.values(), strict=True):
        lines.append("\t".join(_cell(text) for text in row))
    return "\n".join(lines) + "\n"


def _cell(text: str) -> str:
    """The format has no quoting, but a spreadsheet takes a leading quote for some, and runs what follows."""
    text = re.sub(r"\s", " ", text)
    return f"'{text}" if text.startswith('"') else guarded(text)


def _earlier_entries(config: Path) -> str:
    if not config.exists():
        return ""
    try:
        text = config.read_bytes().decode()
    except UnicodeError:
        text = "?"
    if text.strip() and not re.search(r"embeddings\s*:?\s*[{<]|model_checkpoint_path", text):
        raise InputError("the export needs this name, and the file is not a projector's: move it", config)
    return text if text.endswith("\n") or not text else text + "\n"


def _receipt(metadata: Path, content: bytes) -> str:
    return f"# tercet wrote {_quoted(metadata)} with checksum {xxh3_64_hexdigest(content)}\n"


def _quoted(path: Path) -> str:
    return json.dumps(path.name, ensure_ascii=False)
