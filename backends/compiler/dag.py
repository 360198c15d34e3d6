"""A growing dependency graph that can say at once whether one step must precede another."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Dag(Generic[T]):
    def __init__(self) -> None:
        self.before: dict[T, dict[T, None]] = {}  # dicts keep the order the same in every run
        self._after: dict[T, list[T]] = {}
        self._bit: dict[T, int] = {}
        self._ancestors: dict[T, int] = {}

    def add(self, step: T, before: Iterable[T] = ()) -> None:
        """Add `step` if it is new, and make it wait for `before`."""
        if step not in self.before:
            self.before[step], self._after[step], self._ancestors[step] = {}, [], 0
            self._bit[step] = 1 << len(self._bit)
        gained = 0
        for earlier in before:
            if earlier is not step and earlier not in self.before[step]:
                self.before[step][earlier] = None
                self._after[earlier].append(step)
                gained |= self._ancestors[earlier] | self._bit[earlier]
        pending = [step]
        while pending:
            later = pending.pop()
            if gained & ~self._ancestors[later]:
                self._ancestors[later] |= gained
                pending += self._after[later]

    def precedes(self, earlier: T, later: T) -> bool:
        return bool(self._ancestors[later] & self._bit[earlier])

    def is_last(self, step: T) -> bool:
        return not self._after[step]

    def direct(self, step: T) -> list[T]:
        """What `step` waits for, less what that already implies."""
        implied = 0
        for earlier in self.before[step]:
            implied |= self._ancestors[earlier]
        return [earlier for earlier in self.before[step] if not implied & self._bit[earlier]]

    def order(self) -> list[T]:
        """Every step after those it waits for, and otherwise in the order of adding."""
        done: dict[T, None] = {}
        stack = list(reversed(self.before))
        while stack:
            waiting = [step for step in self.before[stack[-1]] if step not in done]
            if waiting:
                stack += reversed(waiting)
            else:
                done[stack.pop()] = None
        return list(done)
