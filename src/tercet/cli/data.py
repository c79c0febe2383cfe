"""The commands that read data and hand it back: inspect and export."""

from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

import tercet
from tercet.cli.output import print_json, print_table, print_text
from tercet.io.options import ReadOptions
from tercet.messages import note

_MIRRORS_SHOWN = 20

Data = Annotated[Positional[tuple[str, ...]], arg(metavar="DATA...")]


def inspect(
    data: Data,
    options: Annotated[ReadOptions, arg(name="")],
    json: bool = False,
) -> None:
    """Show what was read from a file, what was skipped, and why.

    Args:
        data: One or more files of facts, a folder with train, valid and test files, or a data set's name.
        json: Print one JSON object.
    """
    from tercet.io.inspection import inspect_split, short_summary
    from tercet.io.sources import read_split

    report = inspect_split(read_split(data, options))
    if json:
        print_json(report)
        return
    print_table([_file_row(file) for file in report["files"]])
    print_text("\n" + short_summary(report))
    if report["labels"] or report["types"]:
        print_text(f"display labels: {report['labels']:,}; types: {report['types']:,}")
    if mirrors := report["mirrors"]:
        title = "\nShare of a relation's training facts that also occur reversed, under its mirror"
        print_table(mirrors[:_MIRRORS_SHOWN], title)
        if len(mirrors) > _MIRRORS_SHOWN:
            print_text(f"and {len(mirrors) - _MIRRORS_SHOWN:,} more, which --json lists")


def _file_row(file: dict[str, Any]) -> dict[str, Any]:
    return {
        "file": Path(file["path"]).name,
        "format": file["format"],
        "rows": file["rows"],
        "duplicates": file["duplicates"],
        "triples": file["triples"],
        "skipped": sum(file["skipped"].values()),
    }


def export(
    run: Annotated[Positional[Path], arg(metavar="RUN")],
    out: Path,
    format: Literal["parquet", "npz", "word2vec", "projector"] | None = None,
    relations: bool = False,
) -> None:
    """Write a run's embeddings, with their names.

    Args:
        run: The folder that `tercet train` wrote.
        out: The file to write: .parquet, .npz, .txt or .vec (word2vec text), or .tsv (TensorBoard projector).
        format: The format, if the extension does not give it.
        relations: Write the relations' embeddings in place of the entities'.
    """
    from tercet.io.writing.embeddings import embedding_format

    embedding_format(out, format)  # refuses a bad name before the run is loaded
    tercet.load(run).export(out, format=format, relations=relations)
    note(f"wrote {out}")
