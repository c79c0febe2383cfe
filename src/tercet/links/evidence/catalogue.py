"""The sources that are blended with the embedding, by the names under which a run saves them."""

from collections.abc import Iterable

from tercet.links.evidence.counts import CountEvidence
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.evidence.source import Source

SOURCES: dict[str, type[Source]] = {source.name: source for source in (CountEvidence, RuleEvidence)}


def rule_count(sources: Iterable[Source]) -> int:
    return sum(len(source.rules) for source in sources if isinstance(source, RuleEvidence))
