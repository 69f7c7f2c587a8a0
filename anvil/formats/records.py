"""The lines of record segments. Times are integer nanoseconds from the start of the cell."""

from typing import Annotated, Any

import msgspec

Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
TokenCount = Annotated[int, msgspec.Meta(ge=0, le=2**40)]

NORMAL_FINISHES = frozenset(
    {"stop", "length", "tool_calls", "function_call", "eos_token", "stop_sequence"}
)
CLIENT_ERROR = "client_error"
# What a request looks like when the server is taken away under it.
TRANSPORT_FAILURES = frozenset({"connection_failed", "stream_cut", CLIENT_ERROR})


class Failure(msgspec.Struct, frozen=True):
    kind: str = msgspec.field(name="class")
    message: str


class Request(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One measured request."""

    index: int
    nonce: str
    prompt_sha256: str
    prompt_words: TokenCount
    scheduled_ns: Nanoseconds
    sent_ns: Nanoseconds
    chunks_ns: list[Nanoseconds]  # each chunk with reasoning, content or a tool call
    visible_ns: Nanoseconds | None
    finish_ns: Nanoseconds | None
    closed_ns: Nanoseconds
    # How late the client itself may have been: at the first chunk, at the end, and at worst.
    first_lag_ns: Nanoseconds = 0
    end_lag_ns: Nanoseconds = 0
    max_lag_ns: Nanoseconds = 0
    status: int | None
    finish_reason: str | None
    prompt_tokens: TokenCount | None
    completion_tokens: TokenCount | None
    cached_tokens: TokenCount | None
    reasoning_tokens: TokenCount | None = None
    failure: Failure | None


class ToolCall(msgspec.Struct):
    id: str = ""
    name: str = ""
    arguments: str = ""


class Text(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The words of a measured request. No figure depends on them, so they can be withheld."""

    index: int
    prompt: str
    content: str
    reasoning: str
    tool_calls: list[ToolCall]


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    """One request of a suite's case, and its answer."""

    messages: list[dict[str, Any]]
    content: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: str | None
    prompt_tokens: TokenCount | None
    completion_tokens: TokenCount | None
    elapsed_ns: Nanoseconds
    failure: Failure | None


class Transcript(msgspec.Struct, frozen=True, kw_only=True):
    """One case of a suite. It holds no score: the oracle gives that on every reading."""

    case_id: str
    nonce: str
    turns: Annotated[list[Turn], msgspec.Meta(min_length=1)]
