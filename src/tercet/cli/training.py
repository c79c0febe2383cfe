"""The commands that train link predictors: train, cross-validate and update."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

import tercet
from tercet.cli.data import Data
from tercet.cli.evaluation import print_comparison
from tercet.cli.links import Reading
from tercet.cli.output import print_json, print_table, print_text
from tercet.errors import InputError
from tercet.links.figures import BEFORE_REFIT, metric_rows, named_rows
from tercet.links.options import TrainOptions
from tercet.messages import note


def train(
    data: Data,
    out: Path,
    options: Annotated[TrainOptions, arg(name="")],
    no_refit: bool = False,
    resume: bool = False,
    json: bool = False,
) -> None:
    """Learn from a file of facts and save a run.

    Args:
        data: One or more files of facts, a folder with train, valid and test files, or a data set's name.
        out: A new or empty folder for the run.
        no_refit: Deliver the model that never saw the holdouts.
        resume: Continue the run in that folder from its last checkpoint.
        json: Print one JSON object.
    """
    if no_refit and options.refit:
        raise InputError("--no-refit contradicts --refit: give one of them")
    options = replace(options, refit=False) if no_refit else options
    summary = tercet.train(data, out=out, resume=resume, progress=True, **asdict(options)).summary()
    if json:
        print_json({"run": str(out), **summary})
        return
    if validation := summary.get("validation"):
        among = f" among {validation['candidates']:,} entities"
        rows = {"last iterate": validation["last_iterate"], "ensemble": validation["ensemble"]}
        print_table(named_rows(rows), f"The embedding alone, on {validation['triples']:,} validation facts{among}")
    if before := summary.get("before_refit"):
        print_table(metric_rows(before), f"\nBefore the refit, on {before['triples']:,} {before['split']} facts")
    if measured := before or summary.get("evaluation"):
        print_comparison(measured)
        if summary["holdouts_learned"]:
            print_text(BEFORE_REFIT)
    note(f"saved {out}")


def cross_validate(
    data: Data, options: Annotated[TrainOptions, arg(name="")], folds: int = 10, json: bool = False
) -> None:
    """Measure a set of options by k-fold cross-validation over all facts.

    Args:
        data: One or more files of facts, a folder with train, valid and test files, or a data set's name.
        folds: The number of folds.
        json: Print one JSON object.
    """
    result = tercet.cross_validate(data, folds=folds, progress=True, **asdict(options))
    if json:
        print_json(result)
        return
    rows = {"last iterate": result["last_iterate"], "ensemble": result["embedding"], "model": result}
    rows["its standard deviation"] = result["standard_deviation"]
    rows |= {name.replace("_", " "): row for name, row in result["baselines"].items()}
    print_table(named_rows(rows), f"Mean of {folds} folds")


def update(
    run: Positional[Path],
    file: Positional[Path],
    out: Path,
    reading: Reading,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Add facts, entities and relations to a run without starting over. The old run stays as it was.

    Args:
        run: The folder that `tercet train` wrote.
        file: The facts to add.
        out: A new or empty folder for the updated run.
        device: cpu, cuda and so on. Unset, the best one present.
        json: Print one JSON object.
    """
    from tercet.runs.folder import has_run

    has_run(out)
    model = tercet.load(run, device).update(file, progress=True, **asdict(reading))
    model.save(out)
    added = model.summary()["updates"][-1]
    if json:
        print_json({"run": str(out), **added})
    else:
        new = ", ".join(f"{kind}: {added[kind]:,}" for kind in ("facts", "entities", "relations"))
        print_text(f"new {new}; already known: {added['already_known']:,}")
        note(f"saved {out}")
