"""What the cost model knows about a GPU."""

from typing import NamedTuple


class Chip(NamedTuple):
    capability: int = 90
    processors: int = 132
    shared_bytes: int = 232448  # for one block


CHIPS = {80: Chip(80, 108, 166912), 89: Chip(89, 128, 101376), 90: Chip()}
