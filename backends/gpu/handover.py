"""What a call does for each argument and result, written out, which is quicker than a loop."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .array import DeviceArray


class Handover(NamedTuple):
    # (*arguments) -> their blocks, whether an overwritten one has another user, and any suspects
    inspect: Callable[..., tuple[list[Any], bool, Any]]
    # (arguments, blocks, types, device, suspects) -> the results
    results: Callable[..., list[Any]]


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


@lru_cache(maxsize=256)
def handover(
    count: int, overwritten: tuple[int, ...], sources: tuple[int, ...], donors: Collection[int]
) -> Handover:
    """Each result gets the block at its place in `sources`. `donors` lose theirs to a result."""
    args = [f"x{n}" for n in range(count)]
    shared = " or ".join(f"b{n}.users > 1" for n in overwritten) or "False"
    inspect = [
        f"def inspect{_tuple(args)}:",
        *(f"b{n} = x{n}.held or x{n}.block" for n in range(count)),
        f"blocks = [{', '.join(f'b{n}' for n in range(count))}]",
        f"return blocks, {shared}, {' or '.join(f'{x}.suspects' for x in args) or None}",
    ]
    results = [
        "def results(args, blocks, types, device, suspects):",
        f"{_tuple([f't{n}' for n in range(len(sources))])} = types",
    ]
    giving = set(donors)
    for n, source in enumerate(sources):
        results += [
            f"y{n} = y = new(DeviceArray)",
            f"y.type = t{n}; y.home = device; y.suspects = suspects",
            f"args[{source}].held = None" if source in giving else f"blocks[{source}].users += 1",
            f"y.held = blocks[{source}]",
        ]
        giving.discard(source)
    results.append(f"return [{', '.join(f'y{n}' for n in range(len(sources)))}]")
    names: dict[str, Any] = {"new": object.__new__, "DeviceArray": DeviceArray}
    exec("\n".join("\n    ".join(lines) for lines in (inspect, results)), names)
    return Handover(names["inspect"], names["results"])
