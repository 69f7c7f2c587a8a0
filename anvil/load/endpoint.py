"""Where requests go, and their bytes."""

import socket
import ssl
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

import attrs
import msgspec

from anvil import __version__

Messages = Sequence[Mapping[str, Any]]


def user(prompt: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": prompt}]


@attrs.frozen
class Endpoint:
    url: str  # the server's root, without /v1
    model: str
    idle_timeout_s: float
    api_key: str | None = attrs.field(default=None, repr=False)

    @cached_property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context() if self.parts.scheme == "https" else None

    @cached_property
    def address(self) -> tuple[str, int]:
        """Found once, so that no name look-up falls between two timed requests."""
        host, port = self.parts.hostname or "", self.parts.port or (443 if self.tls else 80)
        found = [str(info[4][0]) for info in socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)]
        if len(found) == 1:
            return found[0], port
        with socket.create_connection((host, port), timeout=10) as trial:
            return trial.getpeername()[0], port

    @cached_property
    def _head(self) -> bytes:
        lines = [
            f"POST {quote(self.parts.path, safe='/%:@')}/v1/chat/completions HTTP/1.1",
            f"Host: {self.parts.netloc}",
            f"User-Agent: anvil/{__version__}",
            "Content-Type: application/json",
            "Accept: text/event-stream",
            "Accept-Encoding: identity",
            # Servers drop idle connections as they are reused, so each request has its own.
            "Connection: close",
        ]
        if self.api_key:
            lines.append(f"Authorization: Bearer {self.api_key}")
        return "\r\n".join(lines).encode()

    def encode(self, messages: Messages, max_tokens: int, controls: Mapping[str, Any]) -> bytes:
        body = msgspec.json.encode(
            {
                **controls,
                "model": self.model,
                "messages": messages,
                "max_tokens": max_tokens,
                "stream": True,
                "stream_options": {"include_usage": True},
            }
        )
        return b"%b\r\nContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body)
