"""One request on one connection.

Where the client does the stamping, the read callback only stamps and stores bytes. Where the
kernel does, parsing delays no stamp, and each read is parsed at once.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import perf_counter_ns
from typing import cast

import httptools

from anvil.load.reply import ReplyParser

_PARSE_AFTER_BYTES = 64 * 1024
_PAUSE_AFTER_BYTES = 4 * 1024 * 1024
_READS_PER_STEP = 32
_LINGER_S = 0.5
_DONE = b"data: [DONE]\n\n\r\n"


class Connection(asyncio.Protocol):
    def __init__(
        self, origin_ns: int, max_tokens: int, wants_parsing: Callable[["Connection"], None]
    ) -> None:
        self.parser = ReplyParser(max_tokens)
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.scheduled_ns = self.sent_ns = self.closed_ns = 0
        self.connecting_ns = (0, 0)  # from when to when
        self.replica = 0
        self.request = b""
        self.closed_cleanly = True
        self.exact = True  # every read has its time of arrival from the kernel
        self.unparsed_bytes = 0
        self._origin_ns = origin_ns
        self._wants_parsing = wants_parsing
        self._reads: deque[tuple[int, bytes]] = deque()
        self._transport: asyncio.Transport | None = None
        self._latest_ns = 0
        self._paused = False
        self._linger: asyncio.TimerHandle | None = None
        # With no other callback, this finds the end of the reply without leaving C.
        self._framing = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self) -> None:
        request, self.request = self.request, b""
        self._latest_ns = perf_counter_ns()
        self.sent_ns = self._latest_ns - self._origin_ns
        if self._transport is not None:
            self._transport.write(request)

    def arrived(self, data: bytes, at_ns: int) -> None:
        """A read that was stamped elsewhere."""
        parser, was_over = self.parser, self.parser.over
        if at_ns > self._latest_ns:  # stamps from two clocks must not run backwards
            self._latest_ns = at_ns
        parser.feed(data, self._latest_ns - self._origin_ns)
        if parser.over:
            self.end(self._latest_ns, linger=parser.awaits_last_chunk and not was_over)

    def data_received(self, data: bytes) -> None:
        if self.ended.done():
            self.end()
            return
        self.exact = False
        self._latest_ns = perf_counter_ns()
        self._reads.append((self._latest_ns, data))
        self.unparsed_bytes += len(data)
        try:
            self._framing.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.end()  # the parser will meet the same bytes, and say what is wrong
        if data.endswith(_DONE):
            self.end(linger=True)
        if self.unparsed_bytes > _PARSE_AFTER_BYTES:
            if self.unparsed_bytes > _PAUSE_AFTER_BYTES and self._transport and not self._paused:
                self._paused = True
                self._transport.pause_reading()
            self._wants_parsing(self)

    def on_message_complete(self) -> None:
        if self._framing.get_status_code() >= 200:
            self.end()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.ended.done():
            self.closed_cleanly = exc is None
        self.end()

    def end(self, at_ns: int = 0, linger: bool = False) -> None:
        """With `linger` the server gets one more write, and does not see us hang up on it."""
        if not self.ended.done():
            self.closed_ns = (at_ns or perf_counter_ns()) - self._origin_ns
            self.ended.set_result(None)
        if self._transport is not None and linger:
            self._linger = self._linger or self.ended.get_loop().call_later(_LINGER_S, self.end)
        elif self._transport is not None:
            if self._linger:
                self._linger.cancel()
            transport, self._transport = self._transport, None
            transport.abort()

    @property
    def lingers(self) -> bool:
        return self._transport is not None

    def quiet_for_ns(self, now_ns: int) -> int:
        return now_ns - self._latest_ns if self._reads else 0

    def parse_some(self) -> bool:
        """Parse a few stored reads. True when none is left."""
        reads, feed, origin = self._reads, self.parser.feed, self._origin_ns
        for _ in range(min(len(reads), _READS_PER_STEP)):
            at_ns, data = reads.popleft()
            self.unparsed_bytes -= len(data)
            feed(data, at_ns - origin)
        if self.parser.over:
            reads.clear()
            self.unparsed_bytes = 0
            self.end(linger=self.parser.awaits_last_chunk)
        elif self._paused and self._transport and not reads:
            self._paused = False
            self._transport.resume_reading()
        return not reads

    def parse_all(self) -> None:
        while not self.parse_some():
            pass

    def release(self) -> None:
        """Break the cycle with the framing parser: the collector is off while a cell is timed."""
        del self._framing
