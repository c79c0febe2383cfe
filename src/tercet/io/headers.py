"""The one vocabulary of header words, for tables of facts and tables of entities."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

# Best first. The two ends are sought together, so that beside node1 and node2 a column `source` is no end.
_END_PAIRS = [
    pair.split("/")
    for pair in """head/tail subject/object subj/obj node1/node2 entity1/entity2 source/target src/dst src/dest src/tgt
    src/trg source/destination source/dest origin/destination origin/dest from/to sender/receiver sender/recipient
    sub/obj h/t s/o u/v x/y start/end""".split()  # noqa: SIM905
]
_END_ENDINGS = ("", "index", "idx", "id", "nodeid", "name", "entity", "node", "uri", "iri", "label")
_TWIN_WORDS = {("1", "2"), ("a", "b"), *((head, tail) for head, tail in _END_PAIRS if head not in "hsu")}
_ID_ENDINGS = ("id", "idx", "index")
_PLACEHOLDERS = ("col", "column", "v", "x", "field", "unnamed")


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _with_endings(words: str, endings: Iterable[str]) -> tuple[str, ...]:
    return tuple(word + ending for word, ending in product(words.split(), endings))


RELATION = _with_endings(
    "predicate relation relationship rel pred metaedge", ("", "id", "type", "name", "uri", "iri", "label")
)
# These also head columns of other things, so the values must agree.
PERHAPS_RELATION = (
    *_with_endings("edge link", ("", "type", "name", "label")),
    *_with_endings("property interaction type kind label r p", ("", "id", "type", "name", "uri", "iri", "label")),
    *_words("labele typer mode action event eventtype"),
)
TIME = _words("time timestamp datetime date unixtime")
PERHAPS_TIME = _words("ts year day week step timestep period snapshot when t")
TIME_ENDINGS = _words("time timestamp date datetime at on utc created")
WEIGHT = _words("weight edgeweight rating")
PERHAPS_WEIGHT = _words(
    "combinedscore weight rating sign score strength confidence count frequency value w stars plays"
)
TRUTH = _words("label truth true istrue correct class y")
NEGATED = _words("negated isnegated negation")

ENTITY_ID = _words("id node nodeindex nodeid")
PERHAPS_ENTITY_ID = _words("entity entityid identifier iri uri key code relation name")
ENTITY_LABEL = _words("label name title displayname entityname nodename code symbol")
ENTITY_TYPE = _words("type kind class category entitytype nodetype labelv labels")

# Parts that things of one kind play, so that user_id, friend_id are not two kinds.
PARTS_PLAYED = _words(
    """friend buddy contact follower followee followed following follows leader neighbor neighbour peer partner other
    parent child father mother spouse sibling ancestor descendant manager boss supervisor superior subordinate mentor
    mentee advisor advisee citing cited citation reference ref referrer referred referee inviter invitee caller callee
    sender receiver recipient payer payee buyer seller lender borrower counterparty rater ratee rated trustor truster
    trustee winner loser home away predecessor successor prerequisite dependency dependent previous prev next old new
    first second left right upstream downstream inner outer in out related similar linked coauthor collaborator
    source target src dst from to origin destination dest start end head tail subject object mentioned reply"""
)
THINGS = _words(
    """user customer member person people employee student author actor item product movie film book song track artist
    album course paper article page company organization team project city country place
    drug compound disease gene protein node entity skill"""
)
_KNOWN = {
    *_words("role name tag topic category group"),
    *PARTS_PLAYED,
    *THINGS,
    *RELATION,
    *PERHAPS_RELATION,
    *TIME,
    *WEIGHT,
    *PERHAPS_WEIGHT,
    *_ID_ENDINGS,
}

_NEO4J_FIELD = re.compile(r"[^:]*:(START_ID|END_ID|ID|TYPE|LABEL)(?:\((.*)\))?(?:\{.*\})?")
_DATA_TYPE = re.compile(
    r"(?i):(?:int|long|short|byte|float|double|bool|boolean|string|token|char|(?:local)?(?:date)?time|date)(?:\[\]|\(\w+\))*$"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[^\W\d_])(?=\d)")
_LONGEST_TITLE = 100


class Title(NamedTuple):
    """A header's cell, taken apart."""

    words: tuple[str, ...]
    reserved: bool = False
    """Marked as a graph database's own field, as `:TYPE`, `~label` and `_start` are, and so not a mere property."""
    id_space: str | None = None
    """The Person of Neo4j's `:START_ID(Person)`."""

    @property
    def word(self) -> str:
        return "".join(self.words)

    @property
    def is_id(self) -> bool:
        """As `userId` and `movie_id` are."""
        return len(self.words) > 1 and self.words[-1] in _ID_ENDINGS

    @property
    def thing(self) -> str:
        """The "movie" of `movieId`."""
        return "_".join(self.words[:-1] if self.is_id else self.words)


@lru_cache(maxsize=2**12)
def _parsed(cell: str) -> Title:
    if field := _NEO4J_FIELD.fullmatch(cell):
        return Title(tuple(field[1].lower().split("_")), True, field[2])
    words = [word.casefold() for word in _WORD_BREAK.split(_DATA_TYPE.sub("", cell)) if word]
    if len(words) == 1 and words[0].endswith("id") and words[0][:-2] in _KNOWN:
        words = [words[0][:-2], "id"]
    return Title(tuple(words), cell.startswith(("~", "_", ":")))


def title(cell: str) -> Title:
    return _parsed(cell[:_LONGEST_TITLE])


def named(header: Sequence[str], words: Sequence[str], taken: Collection[int | None] = ()) -> list[int]:
    """The positions of the cells that are one of these words, best first."""
    titles = {at: title(cell) for at, cell in enumerate(header) if at not in taken}
    ranked = [(not found.reserved, words.index(found.word), at) for at, found in titles.items() if found.word in words]
    return [at for *_, at in sorted(ranked)]


def without_data_type(cell: str) -> str:
    """`runways` for `runways:int`."""
    return _DATA_TYPE.sub("", cell) or cell


def id_column(header: Sequence[str]) -> int | None:
    """In a table of entities: `id` or the like, else a first column such as `movieId`."""
    sure, doubtful = named(header, ENTITY_ID), named(header, PERHAPS_ENTITY_ID)
    first = [0] if header and title(header[0]).is_id else []
    return next(iter(sure + first + doubtful), None)


def is_known(cell: str) -> bool:
    """Whether it is a word that people put above a column."""
    words = title(cell).words
    return bool(words) and len(words[-1]) > 1 and (words[-1] in _KNOWN or words[-1].removesuffix("s") in _KNOWN)


def is_placeholder(header: Sequence[str]) -> bool:
    """Names that a program made up, such as 0, 1, 2 or V1, V2, V3."""
    titles = [title(cell).words for cell in header]
    return all(words and words[-1].isdecimal() and words[:-1] in _NO_WORDS for words in titles)


_NO_WORDS = {(), *((word,) for word in _PLACEHOLDERS)}


def _end_words(end: int) -> dict[str, list[tuple[int, int]]]:
    """Each word for the head (0) or the tail (1) -> the (pair, ending) that it may be made of."""
    made_of: dict[str, list[tuple[int, int]]] = {}
    for (pair_rank, pair), (ending_rank, ending) in product(enumerate(_END_PAIRS), enumerate(_END_ENDINGS)):
        if ending or pair[end] not in "xy":  # on their own, these are coordinates
            made_of.setdefault(pair[end] + ending, []).append((pair_rank, ending_rank))
    return made_of


HEAD_WORDS, TAIL_WORDS = _end_words(0), _end_words(1)


def named_ends(header: Sequence[str], taken: Collection[int | None] = ()) -> tuple[int, int] | None:
    """The positions of the head and the tail, if the header names both."""
    titles = {at: title(cell) for at, cell in enumerate(header) if at not in taken}
    heads, tails = (
        {(pair, ending): at for at, found in reversed(titles.items()) for pair, ending in words.get(found.word, ())}
        for words in (HEAD_WORDS, TAIL_WORDS)
    )
    ranked = []
    for ((head_pair, head_ending), head), ((tail_pair, tail_ending), tail) in product(heads.items(), tails.items()):
        reserved = titles[head].reserved and titles[tail].reserved
        doubtful = not reserved and (head_pair != tail_pair or _END_PAIRS[head_pair] == ["start", "end"])
        ranked.append((not reserved, doubtful, head_pair + tail_pair, head_ending + tail_ending, head, tail))
    if not ranked:
        return _twins(titles)
    _, doubtful, _, _, head, tail = min(ranked)
    if doubtful and not named(header, RELATION):
        return _twins(titles) or (head, tail)
    return head, tail


def _twins(titles: dict[int, Title]) -> tuple[int, int] | None:
    """Two names that differ in one word, as protein1 and protein2 do, or from_address and to_address."""
    positions = {found.words: at for at, found in titles.items()}
    measures = {*TIME, *PERHAPS_TIME, *PERHAPS_WEIGHT, *ENTITY_TYPE, "col", "column"}
    for words, head in positions.items():
        if len(words) < 2 or measures & set(words):
            continue
        for place, (first, second) in product(range(len(words)), sorted(_TWIN_WORDS)):
            if words[place] != first:
                continue
            twin, third, other_third = ((*words[:place], word, *words[place + 1 :]) for word in (second, "3", "c"))
            if twin in positions and third not in positions and other_third not in positions:
                return head, positions[twin]
    return None


def side_column(header: Sequence[str], end: int, endings: Sequence[str]) -> int | None:
    """The column that says more about an end: `x_type` for `x_id` and the ending "type"."""
    words = title(header[end]).words
    stem = "".join(words[:-1] if len(words) > 1 and words[-1] in _END_ENDINGS else words)
    return next(iter(named(header, [stem + ending for ending in endings], [end])), None) if stem else None
