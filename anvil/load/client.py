"""The timed client: a closed loop of streaming requests on uvloop.

Nothing slow runs between a byte's arrival and its stamp. Connections open before the clock
starts, and replies are parsed in slices of a quarter of a millisecond between reads.
"""

import asyncio
import errno
import gc
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns

import attrs
import uvloop

from anvil import interrupts
from anvil.formats.records import CLIENT_ERROR
from anvil.load.connection import Connection
from anvil.load.endpoint import Endpoint
from anvil.load.lag import LagMonitor
from anvil.load.reply import Reply

_SLICE_NS = 250_000
_MAX_UNPARSED_BYTES = 48 * 1024 * 1024
_WATCH_S = 0.1
_QUIET_NS = 200_000_000
_CONNECT_TIMEOUT_S = 30.0
_OUR_ERRORS = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL}


@attrs.frozen
class Exchange:
    """A request that has ended. Times are nanoseconds from the start of its loop."""

    index: int
    reply: Reply
    scheduled_ns: int
    sent_ns: int
    closed_ns: int
    first_lag_ns: int
    end_lag_ns: int
    max_lag_ns: int


@attrs.frozen
class Load:
    requests: int
    concurrency: int
    max_tokens: int
    encode: Callable[[int], bytes]


def run_closed_loop(
    endpoint: Endpoint,
    load: Load,
    on_exchange: Callable[[Exchange], None],
    give_up: Callable[[], bool] = lambda: False,
) -> None:
    """Keep `concurrency` requests in flight until all have ended, an interrupt, or `give_up`.

    A request that is still open when the loop is stopped is not reported: it did not fail.
    """

    async def main() -> None:
        await _ClosedLoop(endpoint, load, on_exchange, give_up).run()

    with _collector_paused():
        uvloop.run(main())
    interrupts.check()


def lift_file_limit(streams: int) -> bool:
    """Make room for this many connections. False where the hard limit forbids it."""
    needed = streams + 256
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except (ValueError, OSError):
            return False
    return True


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A full collection stops the loop for tens of milliseconds. The watchdog runs young ones."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _ClosedLoop:
    def __init__(
        self,
        endpoint: Endpoint,
        load: Load,
        on_exchange: Callable[[Exchange], None],
        give_up: Callable[[], bool],
    ) -> None:
        self._endpoint = endpoint
        self._load = load
        self._on_exchange = on_exchange
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._origin_ns = perf_counter_ns()
        self._lag = LagMonitor(self._origin_ns)
        self._indexes = iter(range(load.requests))
        self._open: dict[Connection, int] = {}  # not yet reported, with each one's index
        self._closed: set[Connection] = set()  # those that their stream has left behind
        self._queue: dict[Connection, int] = {}  # to be parsed, with the bytes that each brought
        self._queued_bytes = 0
        self._work = asyncio.Event()
        self._sending = True

    async def run(self) -> None:
        tasks = [
            self._loop.create_task(job) for job in (self._send(), self._parse(), self._watch())
        ]
        try:
            pending = set(tasks)
            while len(pending) > 1 and not tasks[2].done():
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            for connection in [c for c in self._open if c in self._closed]:
                while not connection.parse_some():
                    pass
                self._report(connection)
        finally:
            self._lag.stop()
            for connection in self._open:
                connection.end()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _now(self) -> int:
        return perf_counter_ns() - self._origin_ns

    async def _send(self) -> None:
        streams = min(self._load.concurrency, self._load.requests)
        first = await asyncio.gather(*(self._prepare(next(self._indexes)) for _ in range(streams)))
        await asyncio.gather(*(self._stream(*prepared) for prepared in first))
        self._sending = False
        self._work.set()

    async def _prepare(self, index: int) -> tuple[Connection, bytes]:
        request = self._load.encode(index)
        endpoint = self._endpoint
        connection = Connection(self._origin_ns, self._load.max_tokens, self._enqueue)
        self._open[connection] = index
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await self._loop.create_connection(
                    lambda: connection,
                    *endpoint.address,
                    ssl=endpoint.tls,
                    server_hostname=endpoint.parts.hostname if endpoint.tls else None,
                )
        except OSError as error:
            kind = CLIENT_ERROR if error.errno in _OUR_ERRORS else "connection_failed"
            connection.parser.fail(kind, f"Could not connect: {str(error) or 'timed out'}")
            connection.end()
        return connection, request

    async def _stream(self, connection: Connection, request: bytes) -> None:
        due_ns = self._now()
        while True:
            connection.scheduled_ns = due_ns
            connection.send(request)
            await connection.ended
            # A signal that stops us may have reached the engine too, which is no fault of its own.
            if interrupts.requested():
                return
            due_ns = connection.closed_ns = max(connection.closed_ns, connection.sent_ns)
            self._closed.add(connection)
            self._enqueue(connection)
            index = next(self._indexes, None)
            if index is None:
                return
            connection, request = await self._prepare(index)

    def _enqueue(self, connection: Connection) -> None:
        self._queued_bytes += connection.unparsed_bytes - self._queue.get(connection, 0)
        self._queue[connection] = connection.unparsed_bytes
        self._work.set()

    async def _parse(self) -> None:
        while self._sending or self._queue:
            await self._work.wait()
            self._work.clear()
            while self._queue:
                await asyncio.sleep(0)
                until = perf_counter_ns() + _SLICE_NS
                # Past the memory limit, parse on: the lag that this causes is measured.
                while self._queue and (
                    perf_counter_ns() < until or self._queued_bytes > _MAX_UNPARSED_BYTES
                ):
                    connection = next(iter(self._queue))
                    if connection.parse_some():
                        self._queued_bytes -= self._queue.pop(connection)
                        if connection in self._closed:
                            self._report(connection)

    def _report(self, connection: Connection) -> None:
        self._closed.remove(connection)
        index = self._open.pop(connection)
        reply = connection.parser.finish(connection.closed_cleanly)
        connection.release()
        sent, lags = connection.sent_ns, (0, 0, 0)
        if reply.chunks_ns:
            first, end = reply.chunks_ns[0], max(reply.chunks_ns[-1], reply.finish_ns or 0)
            longest = self._lag.longest
            lags = longest(sent, first, first), longest(sent, end, end), longest(sent, first, end)
        self._on_exchange(
            Exchange(index, reply, connection.scheduled_ns, sent, connection.closed_ns, *lags)
        )

    async def _watch(self) -> None:
        """Ends stalled requests. Returns when the whole loop should stop."""
        limit_s = self._endpoint.idle_timeout_s
        while not (interrupts.requested() or self._give_up()):
            await asyncio.sleep(_WATCH_S)
            gc.collect(0)
            now_ns, clock_ns = self._now(), perf_counter_ns()
            for connection in list(self._open):
                if connection.ended.done() or not connection.sent_ns:
                    continue
                # Only events count as life: keep-alive comments can go on for ever.
                if now_ns - (connection.parser.last_event_ns or connection.sent_ns) > limit_s * 1e9:
                    self._end_if_stalled(connection, now_ns - int(limit_s * 1e9))
                elif connection.quiet_for_ns(clock_ns) > _QUIET_NS:
                    self._enqueue(connection)  # it may have ended without closing

    def _end_if_stalled(self, connection: Connection, since_ns: int) -> None:
        while not connection.parse_some():
            pass
        # If we were the ones who stood still, the reply may be waiting in the socket.
        we_stalled = self._lag.longest(since_ns, self._now(), self._now()) > _WATCH_S * 1e9
        if (connection.parser.last_event_ns or 0) < since_ns and not we_stalled:
            limit_s = self._endpoint.idle_timeout_s
            connection.parser.fail("stalled", f"Nothing came for {limit_s:g} s (idle_timeout).")
            connection.end()
