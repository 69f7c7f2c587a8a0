"""Seeded choices made by hashing, so that no Python version or library can change a case."""

from collections.abc import Sequence
from typing import TypeVar

from anvil.formats.nonces import derive

T = TypeVar("T")

NAMES = ("Ada", "Bruno", "Chiara", "Dmitri", "Esme", "Farid", "Greta", "Hugo", "Imani", "Jonas")
TOWNS = ("Lisbon", "Oslo", "Quito", "Nairobi", "Osaka", "Perth", "Turin", "Lyon", "Leeds", "Cusco")
GOODS = ("lamp", "kettle", "ladder", "rope", "mirror", "basket", "hammer", "blanket", "candle")
PLACES = (
    *("garden", "tower", "bridge", "market", "library", "station", "kitchen", "castle"),
    *("farm", "school", "museum", "factory", "church", "hotel", "office", "island", "mine"),
)


class Dice:
    def __init__(self, seed: bytes) -> None:
        self._seed = seed.hex()
        self._throws = 0

    def number(self, low: int, high: int) -> int:
        self._throws += 1
        thrown = int.from_bytes(derive(self._seed, self._throws)[:8], "big")
        return low + thrown % (high - low + 1)

    def pick(self, items: Sequence[T]) -> T:
        return items[self.number(0, len(items) - 1)]

    def several(self, items: Sequence[T], count: int) -> list[T]:
        """All different, in a random order."""
        places: dict[int, None] = {}
        while len(places) < count:
            places[self.number(0, len(items) - 1)] = None
        return [items[place] for place in places]

    def codes(self, count: int) -> list[str]:
        return list(map(str, self.several(range(10_000, 100_000), count)))
