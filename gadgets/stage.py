"""What a stream stage is."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol


class Stage(Protocol):
    """Items in, items out. A stage passes on what it does not understand."""

    def push(self, item: object) -> Iterable[object]:
        """Take one item. What is yielded is sent on before the stage resumes."""

    def close(self) -> Iterable[object]:
        """The stream has ended: give out whatever is left."""


def flow(items: Iterable[object], stages: Sequence[Stage]) -> Iterator[object]:
    """Pass `items` through `stages`, one at a time."""
    if not stages:
        yield from items
        return
    for item in flow(items, stages[:-1]):
        yield from stages[-1].push(item)
    yield from stages[-1].close()
