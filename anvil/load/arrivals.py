"""When the requests of an open loop are due. One seed gives every arm the same schedule."""

import random
from collections.abc import Iterator

from anvil.formats.plan import Arrivals


def times(arrivals: Arrivals, seed: bytes) -> Iterator[float]:
    """Seconds from the start, without end. The first request is due at once."""
    chance, shape = random.Random(seed), arrivals.burstiness or 1.0
    at_s, count = 0.0, 0
    while True:
        yield at_s
        count += 1
        if arrivals.kind == "constant":
            at_s = count / arrivals.rate
        else:
            at_s += chance.gammavariate(shape, 1 / (arrivals.rate * shape))
