"""The flags of the link commands whose result is rows: how to print them, or where to write them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from tercet.cli.output import Format, output_format, show_frame
from tercet.graph.rdf import prefixed
from tercet.messages import note

if TYPE_CHECKING:
    import pandas as pd

    from tercet.links.predictor import LinkPredictor


@dataclass(frozen=True, kw_only=True)
class Output:
    format: Format = "table"
    """How to print the rows."""
    json: bool = False
    """Short for --format json."""
    out: Path | None = None
    """Write the rows to this file: .csv, .tsv, .json, .parquet, .nt, .ttl or .trig."""
    language: str | None = None
    """The language of the RDF labels to show, such as de or pt-BR. Unset, as in training."""

    def check(self, model: LinkPredictor, *inputs: Path | None) -> None:
        """Refuse flags that contradict each other, or a file that must stay, before any work."""
        from tercet.runs.protection import protect

        output_format(self.format, self.json, self.out)
        protect(self.out, *inputs, trained_on=model.run.record["inputs"])

    def show(self, frame: pd.DataFrame) -> None:
        format, meaning = output_format(self.format, self.json, self.out), frame.attrs.get("probability")
        if format == "table" and self.out is None:  # people read labels; programs get names and labels
            frame = _for_people(frame.copy())
        show_frame(frame, format, self.out)
        if meaning:
            note(meaning)
        elif "probability" in frame:
            note("the graph is too small to calibrate, so there are no probabilities")


def _for_people(frame: pd.DataFrame) -> pd.DataFrame:
    """Each column of names by label, or else by prefixed name."""
    for column in frame.attrs.get("names", ()):
        cells = frame.pop(f"{column}_label").fillna(frame[column]) if f"{column}_label" in frame else frame[column]
        frame[column] = [prefixed(cell, frame.attrs["prefixes"]) if isinstance(cell, str) else cell for cell in cells]
    return frame


Printed = Annotated[Output, arg(name="")]
