"""Chooses a replica for each request, and counts what each has been sent."""

from collections.abc import Sequence

from anvil.formats.journal import Routing
from anvil.load.endpoint import Endpoint


class Router:
    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self.endpoints = endpoints
        self.inflight = [0] * len(endpoints)
        self.served = [0] * len(endpoints)

    def take(self, wanted: int | None) -> int:
        """The replica with the fewest in flight, unless the request must go to a certain one."""
        if wanted is None:
            loads = list(zip(self.inflight, self.served, strict=True))
            wanted = loads.index(min(loads))
        self.inflight[wanted] += 1
        return wanted

    def give_back(self, replica: int) -> None:
        self.inflight[replica] -= 1
        self.served[replica] += 1

    def add(self, other: "Router") -> None:
        """Take in the counts of a worker's router."""
        for replica in range(len(self.endpoints)):
            self.inflight[replica] += other.inflight[replica]
            self.served[replica] += other.served[replica]

    def state(self) -> Routing:
        backends = [endpoint.url for endpoint in self.endpoints]
        return Routing(backends=backends, inflight=list(self.inflight), served=list(self.served))
