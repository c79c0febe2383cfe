"""The sources that are blended with the embedding, by the names under which a run saves them."""

from collections.abc import Iterable

from tercet.links.evidence.attributes import AttributeEvidence
from tercet.links.evidence.constants import ConstantEvidence
from tercet.links.evidence.counts import CountEvidence
from tercet.links.evidence.embedding_evidence import LikenessEvidence
from tercet.links.evidence.history import HistoryEvidence
from tercet.links.evidence.learned_paths import LearnedPathEvidence
from tercet.links.evidence.nearness import NearnessEvidence
from tercet.links.evidence.profiles import ProfileEvidence
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.evidence.sentences import SentenceEvidence
from tercet.links.evidence.source import Source
from tercet.links.evidence.tastes import TasteEvidence
from tercet.links.evidence.text import TextEvidence
from tercet.links.evidence.walks import WalkEvidence
from tercet.links.evidence.weights import WeightEvidence

# Reasons are given in this order, and of two sources that say the same, the later is dropped.
_KINDS = (
    CountEvidence,
    HistoryEvidence,
    RuleEvidence,
    ConstantEvidence,
    LikenessEvidence,
    WalkEvidence,
    TasteEvidence,
    NearnessEvidence,
    ProfileEvidence,
    LearnedPathEvidence,
    WeightEvidence,
    AttributeEvidence,
    TextEvidence,
    SentenceEvidence,
)
SOURCES: dict[str, type[Source]] = {source.name: source for source in _KINDS}


def rule_count(sources: Iterable[Source]) -> int:
    return sum(len(source.rules) for source in sources if isinstance(source, RuleEvidence))
