"""A recording of when requests arrived and how long they were, to be replayed."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import attrs

from anvil.datasets.fields import Fields, is_blank
from anvil.datasets.images import check_data_urls, local_links
from anvil.datasets.json_rows import json_rows
from anvil.datasets.messages import to_messages
from anvil.datasets.source import BadRow, Message, Source, folded, listed, load, shown
from anvil.errors import BadInput

MAX_TOKENS = 2**24
MAX_TIMESTAMP = 10**14  # only micro- and nanoseconds since 1970 are larger

_PER_SECOND = {"s": 1, "ms": 1000}
_TIME_NAMES = ("timestamp", "timestamp_ms", "timestamp_s")
_MOONCAKE_NAMES = {"timestamp", "input_length", "output_length", "hash_ids"}
_EPOCH_SECONDS = (10**9, 10**10)  # the years 2001 to 2286
_NUMBER = re.compile(r" *-?[0-9]{1,30}(\.[0-9]+)? *")
_ZONED, _LOCAL = "a date with a time zone", "a date with no zone"


@attrs.frozen
class TraceEntry:
    at_s: float  # from the first entry
    prompt_tokens: int | None  # None only where messages is given
    output_tokens: int | None
    hash_ids: tuple[int, ...]  # Mooncake's prefix blocks
    messages: list[Message] | None


@attrs.frozen
class Trace:
    entries: list[TraceEntry]  # in order of time, and of the file where times are equal
    notes: list[str]


@attrs.frozen
class _Time:
    line: int
    value: float
    form: str  # times of different forms may count from different moments
    unit: str | None


def _number(value: Any) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return float(value) if "." in value else int(value)
    return value if type(value) in (int, float) else None


def _time(line: int, fields: Fields) -> _Time:
    names = fields.among(_TIME_NAMES)
    if len(names) != 1:
        found = "several times" if names else "no time"
        raise BadRow(f"This line has {found}. Give a value to one of {listed(_TIME_NAMES)}.")
    name = names[0]
    value = fields.take(name)
    if (number := _number(value)) is not None and math.isfinite(number):
        if abs(number) >= MAX_TIMESTAMP:
            raise BadRow(f"{name} is {shown(value)}. Convert it to seconds or milliseconds.")
        unit = name.partition("_")[2] or None
        return _Time(line, number, f"a number in {shown(name)}", unit)
    if isinstance(value, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value.strip())
            # UTC, so that the host's own zone cannot change the replay.
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            return _Time(line, seconds, _ZONED if moment.tzinfo else _LOCAL, "s")
    raise BadRow(f'{name} is {shown(value)}. Write a number, or as in "2025-01-31T09:30:00Z".')


def _tokens(fields: Fields, *names: str) -> int | None:
    counts = set()
    given = fields.among(names)
    for name in given:
        value = fields.take(name)
        count = _number(value)
        if count is None or not 0 <= count <= MAX_TOKENS or count % 1:
            raise BadRow(f"{name} is {shown(value)}. Write a whole number, 0 to {MAX_TOKENS:,}.")
        counts.add(int(count))
    if len(counts) > 1:
        raise BadRow(f"The lengths in {listed(given)} disagree. Keep one of them.")
    return counts.pop() if counts else None


def _hash_ids(value: Any) -> tuple[int, ...]:
    if value is None:
        return ()
    if isinstance(value, list):
        blocks = [_number(block) for block in value]
        whole = tuple(int(block) for block in blocks if block is not None and block % 1 == 0)
        if len(whole) == len(blocks):
            return whole
    raise BadRow("hash_ids must be a list of whole numbers, as in [0, 1, 2].")


def _messages(source: Source, line: int, fields: Fields) -> list[Message] | None:
    if all(is_blank(fields.left.get(name)) for name in ("messages", "prompt")):
        return None
    row = {name: fields.take(name) for name in ("messages", "prompt", "system", "image", "images")}
    messages = to_messages(source, line, row, None)
    if not messages:
        raise BadRow("These messages hold no prompt from the user. Add one, or remove them.")
    if local := local_links(messages):
        raise BadRow(f"A trace cannot name the file {shown(local[0]['url'])}. Use a data: URL.")
    check_data_urls(messages)
    return messages


def _entry(source: Source, line: int, fields: Fields) -> TraceEntry:
    messages = _messages(source, line, fields)
    prompt_tokens = _tokens(fields, "input_length", "prompt_tokens", "input_tokens") or None
    if prompt_tokens is None and messages is None:
        raise BadRow("This line has no prompt. Give input_length above 0, prompt or messages.")
    output_tokens = _tokens(fields, "output_length", "output_tokens", "completion_tokens")
    if output_tokens is None:  # what was generated says more than what was allowed
        output_tokens = _tokens(fields, "max_tokens", "max_completion_tokens")
    if output_tokens == 0:
        source.note(line, "An output length of 0 is replayed as 1.")
        output_tokens = 1
    hash_ids = _hash_ids(fields.take("hash_ids"))
    source.unused.update(fields.among(fields.left))
    return TraceEntry(0.0, prompt_tokens, output_tokens, hash_ids, messages)


def _unit(source: Source, times: list[_Time], unit: str | None, is_mooncake: bool) -> str:
    first = times[0]
    if other := next((time for time in times if time.form != first.form), None):
        raise source.error(
            other.line,
            f"This time is {other.form}, but line {first.line} has {first.form}. "
            "Write all of them the same way.",
        )
    if first.form == _LOCAL:
        source.note(first.line, "The dates name no time zone, so they are read as UTC.")
    if first.unit:
        if unit not in (None, first.unit):
            source.note(first.line, f"trace_unit is not used, because each time is {first.form}.")
        return first.unit
    if unit:
        return unit
    doubtful = [time for time in times if time.value % 1 and not is_mooncake]
    if all(_EPOCH_SECONDS[0] <= time.value < _EPOCH_SECONDS[1] for time in times):
        doubtful = times
    if doubtful:
        raise source.error(
            doubtful[0].line,
            f"The timestamp {shown(doubtful[0].value)} looks like seconds, but the default is "
            'milliseconds. Set trace_unit = "s" or trace_unit = "ms".',
        )
    if not is_mooncake:
        source.note(first.line, "Timestamps are read as milliseconds. For seconds, set trace_unit.")
    return "ms"


def _is_row(value: Any) -> bool:
    return isinstance(value, dict) and any(folded(name) in _TIME_NAMES for name in value)


def read_trace(path: Path, unit: str | None = None) -> Trace:
    if unit is not None and unit not in _PER_SECOND:
        raise BadInput(f'trace_unit is {shown(unit)}. Write "s" or "ms".')
    source = load(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        raise BadInput(f"{path} is a table. Convert the trace to JSON Lines, one request a line.")
    times, entries = [], []
    is_mooncake = True
    for line, row in json_rows(source, _is_row):
        try:
            if not isinstance(row, dict):
                raise BadRow(f"This row is {shown(row)}. Write an object with a timestamp.")
            fields = Fields(row)
            # Other traces borrow Mooncake's names, add their own, and count in seconds.
            is_mooncake &= fields.left.keys() <= _MOONCAKE_NAMES
            times.append(_time(line, fields))
            entries.append(_entry(source, line, fields))
        except BadRow as error:
            raise source.error(line, error) from None
    if not entries:
        raise BadInput(f"{path} holds no requests. Add one JSON object a line.")
    per_second = _PER_SECOND[_unit(source, times, unit, is_mooncake)]
    timed = sorted(zip(times, entries, strict=True), key=lambda pair: pair[0].value)
    for (time, _), written in zip(timed, times, strict=True):
        if time is not written:
            source.note(written.line, "The lines are out of order, so they are sorted by time.")
            break
    start = timed[0][0].value
    # Below a microsecond, a difference of two times since 1970 is rounding error.
    entries = [
        attrs.evolve(entry, at_s=round((time.value - start) / per_second, 6))
        for time, entry in timed
    ]
    return Trace(entries, source.notes())
