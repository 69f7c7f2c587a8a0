"""The fields of a streamed chat chunk that anvil reads, in the spellings that engines use."""

import json
from typing import Any

import msgspec

from anvil.formats.records import TokenCount


class Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class ToolDelta(msgspec.Struct, gc=False):
    index: int = 0
    id: str | None = None
    function: Function | None = None


class Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolDelta] | None = None


class Token(msgspec.Struct, gc=False):
    token: str | None = None
    bytes: list[int] | None = None
    logprob: float | None = None
    top_logprobs: "list[Token] | None" = None

    def text(self) -> str:
        """By its bytes, as engines spell a part of a character in different ways."""
        if self.bytes and all(0 <= byte < 256 for byte in self.bytes):
            return bytearray(self.bytes).decode(errors="backslashreplace")
        return self.token or ""


class Logprobs(msgspec.Struct, gc=False):
    content: list[Token] | None = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    text: str | None = None  # plain completions
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class Details(msgspec.Struct, gc=False):
    cached_tokens: TokenCount | None = None
    reasoning_tokens: TokenCount | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: TokenCount | None = None
    completion_tokens: TokenCount | None = None
    reasoning_tokens: TokenCount | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Timings(msgspec.Struct, gc=False):
    cache_n: int | None = None


class Chunk(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    timings: Timings | None = None
    error: Any = None
    object: str | None = None


decode = msgspec.json.Decoder(Chunk).decode


def decode_leniently(data: bytes) -> Chunk:
    """For what strict JSON forbids and engines still send: split characters, and -Infinity."""
    value = json.loads(data.decode(errors="replace"), parse_constant=lambda _: None)
    return decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
