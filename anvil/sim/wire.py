"""Just enough of an HTTP/1.1 server for the simulator: one request on each connection."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any, cast

import httptools

_MAX_REQUEST_BYTES = 256 * 1024 * 1024


class Call(asyncio.Protocol):
    def __init__(self, handle: Callable[["Call"], Coroutine[Any, Any, None]]) -> None:
        self.path = ""
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self._handle = handle
        self._parser = httptools.HttpRequestParser(self)
        self._received = 0
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._task:
            self._task.cancel()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > _MAX_REQUEST_BYTES:
            self.refuse(413, "The request is too large.")
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.refuse(400, "The request is not valid HTTP.")

    def on_url(self, url: bytes) -> None:
        self.path += url.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        if self._task is None:
            self._task = asyncio.ensure_future(self._handle(self))
            self._task.add_done_callback(lambda _: self._transport.close())

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _head(self, status: int, kind: str, framing: str) -> bytes:
        return (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nServer: anvil-sim\r\n"
            f"Content-Type: {kind}\r\n{framing}\r\nConnection: close\r\n\r\n"
        ).encode()

    def reply(self, value: object, status: int = 200) -> None:
        kind = "text/plain; version=0.0.4" if isinstance(value, str) else "application/json"
        body = (value if isinstance(value, str) else json.dumps(value)).encode()
        self._write(self._head(status, kind, f"Content-Length: {len(body)}") + body)
        self._transport.close()

    def refuse(self, status: int, message: str) -> None:
        self.reply({"error": {"message": message, "code": status}}, status)

    def start_stream(self) -> None:
        self._write(self._head(200, "text/event-stream", "Transfer-Encoding: chunked"))

    def stream(self, data: bytes) -> None:
        """One chunk of the body. An empty one ends it."""
        self._write(b"%x\r\n%b\r\n" % (len(data), data))
