"""What a run's sources can say for a triple."""

from tercet.links.evidence.explanation import shared_neighbours
from tercet.links.evidence.source import Reason
from tercet.links.lookup import Lookup
from tercet.links.run import Run


def reasons(run: Run, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
    """Source by source. Each has a place before any has a second."""
    found = [source.reasons(run.scorer.knowledge, lookup, triple, top) for source in run.sources]
    places = sorted((place, number) for number, rows in enumerate(found) for place in range(len(rows)))[:top]
    return [found[number][place] for number, place in sorted((number, place) for place, number in places)]


def best_reason(run: Run, lookup: Lookup, triple: list[int]) -> str:
    rows = reasons(run, lookup, triple, 1)
    return rows[0]["chain"] if rows else shared_neighbours(run.scorer.known, lookup, triple)
