"""Checks a journal's hash chain. Bytes in, events out, no I/O."""

import hashlib
from typing import Any

import attrs
import msgspec

from anvil.errors import Damaged
from anvil.formats.journal import Event


@attrs.frozen
class Chain:
    events: list[Event]
    head: str  # what the next line's `prev` must be
    torn: bytes  # an unfinished last line, as a crash can leave


def read_chain(name: str, data: bytes, plan_sha256: str, kinds: Any) -> Chain:
    *lines, torn = data.split(b"\n")
    decoder = msgspec.json.Decoder(kinds)
    events, head = [], plan_sha256
    for number, line in enumerate(lines, 1):
        try:
            event = decoder.decode(line)
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise Damaged(f"{name}, line {number}, is not a journal event: {error}.") from None
        if event.prev != head:
            before = f"line {number - 1}" if number > 1 else "plan.json"
            raise Damaged(f"{name}, line {number}, does not follow {before}: one of them changed.")
        events.append(event)
        head = hashlib.sha256(line + b"\n").hexdigest()
    return Chain(events, head, torn)
