"""The flags of the link commands whose result is rows: how to print them, or where to write them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from tercet.cli.output import Format, output_format, show_frame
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
    """Write the rows to this file: .csv, .tsv, .json, .parquet or .nt."""

    def check(self, model: LinkPredictor, *inputs: Path | None) -> None:
        """Refuse flags that contradict each other, or a file that must stay, before any work."""
        from tercet.runs.protection import protect

        output_format(self.format, self.json, self.out)
        protect(self.out, *inputs, trained_on=model.run.record["inputs"])

    def show(self, frame: pd.DataFrame) -> None:
        format, meaning = output_format(self.format, self.json, self.out), frame.attrs.get("probability")
        if format == "table" and self.out is None:  # people read labels; programs get names and labels
            labelled = [column for column in frame if f"{column}_label" in frame]
            frame = frame.assign(**{column: frame[f"{column}_label"].fillna(frame[column]) for column in labelled})
            frame = frame.drop(columns=[f"{column}_label" for column in labelled])
        show_frame(frame, format, self.out)
        if meaning:
            note(meaning)
        elif "probability" in frame:
            note("the graph is too small to calibrate, so there are no probabilities")


Printed = Annotated[Output, arg(name="")]
