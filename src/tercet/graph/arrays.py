"""Sorted arrays and rows of ids: the few operations that every stage is built from."""

import numpy as np

_ODD_MIXER = 0x2545F4914F6CDD1D
_FAR_MORE = 16


def no_triples() -> np.ndarray:
    return np.empty((0, 3), dtype=np.int32)


def spread(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges laid end to end: for each of their elements, which range it is from, and its position."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """The positions in a sorted array at which a new value begins."""
    changes = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def find(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The position of each value in a sorted array, or -1."""
    if not len(ordered):
        return np.full(np.shape(values), -1)
    positions = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return np.where(ordered[positions] == values, positions, -1)


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For each value, whether the sorted array holds it."""
    if not len(ordered):
        return np.zeros(np.shape(values), dtype=bool)
    return ordered.take(np.searchsorted(ordered, values), mode="clip") == values


def pair_keys(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """One int64 per pair of ids, where `second` is below `size`."""
    keys = first.astype(np.int64)
    keys *= size
    keys += second
    return keys


def triple_keys(ids: np.ndarray) -> np.ndarray:
    """One int64 per row of (n, 3) ids, equal just where the rows are. Keys of different calls do not compare."""
    heads, relations, tails = (int(column.max(initial=0)) + 1 for column in ids.T)
    keys = pair_keys(ids[:, 0], ids[:, 2], tails)
    if heads * tails * relations >= 2**63:
        keys = np.unique(keys, return_inverse=True)[1]
    keys *= relations
    keys += ids[:, 1]
    return keys


def event_keys(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """One int64 per (key, time), equal just where both are."""
    # Numbering keys and times is slow, so a hash first sets apart the many events that occur once.
    hashes = (times + 0.0).view(np.int64)  # adding turns −0 into 0
    hashes ^= hashes >> 32
    hashes *= _ODD_MIXER
    hashes += keys
    suspects = np.flatnonzero(is_among(hashes, _repeated(hashes)))
    triples, moments = (np.unique(column[suspects], return_inverse=True)[1] for column in (keys, times))
    events = np.arange(-len(keys), 0)
    events[suspects] = pair_keys(triples, moments, len(suspects))
    return events


def occur_in(triples: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each row of (n, 3) ids, whether it is a row of `others` too."""
    if not len(triples):
        return np.zeros(0, dtype=bool)
    if len(others) > _FAR_MORE * len(triples):
        others = others[np.isin(others[:, 0], triples[:, 0])]
    keys = triple_keys(np.concatenate([triples, others]))
    keys[len(triples) :].sort()
    return is_among(keys[: len(triples)], keys[len(triples) :])


def first_occurrences(keys: np.ndarray) -> np.ndarray | slice:
    """What selects the first occurrence of each key, in their order."""
    repeated = _repeated(keys)
    if not len(repeated):
        return slice(None)
    # The stable sort that finds first occurrences is ten times as slow, so only the repeated rows get it.
    drop = is_among(keys, repeated)
    suspects = np.flatnonzero(drop)
    drop[suspects[np.unique(keys[suspects], return_index=True)[1]]] = False
    return ~drop


def _repeated(keys: np.ndarray) -> np.ndarray:
    """The keys that occur more than once, sorted."""
    ordered = np.sort(keys)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def distinct_rows(ids: np.ndarray) -> np.ndarray:
    return ids[first_occurrences(triple_keys(ids))]


def sample_rows(rows: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """All rows, or a seeded choice of `limit` of them in their order."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), limit, replace=False))]
