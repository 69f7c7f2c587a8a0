"""A transcript or a request, as who said what."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Said = tuple[str, str]


def _message(message: Mapping[str, Any]) -> Said:
    content = message.get("content") or ""
    if isinstance(content, list):
        parts = (
            p.get("text") or f"[{p.get('type')}]" if isinstance(p, dict) else p for p in content
        )
        content = "\n".join(map(str, parts))
    calls = [json.dumps(message["tool_calls"])] if message.get("tool_calls") else []
    return str(message.get("role")), "\n".join(filter(None, [str(content), *calls]))


def conversation(turns: Sequence[Mapping[str, Any]]) -> Iterator[Said]:
    """Each turn repeats the messages before it, and those are told once."""
    before: list[Any] = []
    for turn in turns:
        messages = turn["messages"]
        goes_on = before and messages[: len(before)] == before
        yield from map(_message, messages[len(before) + 1 :] if goes_on else messages)
        before = messages
        if turn["reasoning"]:
            yield "reasoning", turn["reasoning"]
        if turn["content"] or not turn["tool_calls"]:
            yield "answer", turn["content"]
        yield from (("call", f"{call['name']} {call['arguments']}") for call in turn["tool_calls"])
        if failure := turn.get("failure"):
            yield "error", failure["message"]
