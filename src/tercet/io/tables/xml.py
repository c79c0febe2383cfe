"""XML that is safe to hand to a parser."""

import io
import re
from pathlib import Path
from typing import Any
from xml.parsers import expat

from tercet.errors import InputError
from tercet.io.tables import streams


def checked_xml(text: bytes, path: Path) -> bytes:
    """The text, once Expat has found it whole and its entities short and local. Other parsers do not all check."""
    parser = expat.ParserCreate("utf-8")

    def check_entity(name: str, _: Any, value: str | None, *rest: Any) -> None:
        if value is None:
            raise InputError(f"the entity &{name}; points outside the file", path, parser.CurrentLineNumber)
        sizes[name] = len(value) + sum(sizes.get(inner, 0) for inner in re.findall(r"&([^;&]+);", value))
        if sizes[name] > streams.MAX_CELL_BYTES:
            cause = f"the entity &{name}; is longer than the limit of {streams.MAX_CELL_BYTES >> 20} MiB"
            raise InputError(cause, path, parser.CurrentLineNumber)

    sizes: dict[str, int] = {}
    parser.EntityDeclHandler = check_entity
    try:
        parser.ParseFile(io.BytesIO(text))
    except expat.ExpatError as error:
        raise InputError(f"not valid XML: {expat.ErrorString(error.code)}", path, error.lineno) from None
    return re.sub(rb"\A<\?xml[^>]*>", b"", text)  # the text is UTF-8 by now, whatever this declares
