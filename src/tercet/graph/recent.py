"""A bounded memory for values that are asked for in runs, as those of a relation are by blocks of questions."""

from collections.abc import Callable

_FEWEST = 4


class Recent[T]:
    """It forgets all at once when it is full, by swapping its table, so threads can share it without a lock."""

    def __init__(self, room: int) -> None:
        self._room, self._values = max(room, _FEWEST), dict[int, T]()

    def get(self, key: int, build: Callable[[int], T]) -> T:
        if (value := self._values.get(key)) is None:
            value = build(key)
            self._values = (self._values if len(self._values) < self._room else {}) | {key: value}
        return value
