"""CSV in which no text is a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from anvil.evidence.bundle import Bundle
from anvil.formats.summary import CellRow, Summary
from anvil.report.cells import cell_name, sources
from anvil.report.requests import requests_of
from anvil.report.values import line

# Where the list separator is a semicolon, a spreadsheet starts a new field after one.
_FORMULA = re.compile('(^|;)(?=[\\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
_PLACE = ("campaign", "simulated", "arm", "cell", "block", "repeat")
_OF_ROW = (
    *("workload", "requested_context", "concurrency", "rate", "attempted_warmth"),
    *("shared_prefix", "reasoning_effort", "words", "issue_duration_s"),
    *("attempted", "passed", "failed", "eligible"),
)
_OF_REQUEST = (
    *("index", "sent_ms", "time_to_first_output_ms", "ttft_ms", "e2e_ms", "prompt_tokens"),
    *("cached_tokens", "completion_tokens", "finish_reason", "failure", "evidence_sha256"),
)


def _field(value: object) -> object:
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", line(value))
    if isinstance(value, bool):
        return str(value).lower()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _text(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(buffer := io.StringIO()).writerows(map(_field, row) for row in rows)
    return buffer.getvalue()


def _place(summary: Summary, row: CellRow) -> tuple[object, ...]:
    return summary.campaign_id, summary.simulated, row.arm, cell_name(row), row.block, row.repeat


def by_cell(summary: Summary) -> str:
    metrics = list(dict.fromkeys(name for row in summary.cell_rows for name in row.metrics))
    rows = (
        (
            *_place(summary, row),
            *(getattr(row, key) for key in _OF_ROW),
            " ".join(row.ineligible_because),
            *map(row.metrics.get, metrics),
            " ".join(pin.sha256 for pin in sources([row])),
        )
        for row in summary.cell_rows
    )
    return _text(
        chain([(*_PLACE, *_OF_ROW, "ineligible_because", *metrics, "evidence_sha256")], rows)
    )


def by_request(summary: Summary, bundle: Bundle) -> Iterator[str]:
    """A piece for each run of a cell, as there may be millions of requests."""
    yield _text([(*_PLACE, *_OF_REQUEST)])
    for row in summary.cell_rows:
        place = _place(summary, row)
        found = sorted(requests_of(bundle, row), key=lambda request: request["index"])
        yield _text((*place, *(request[key] for key in _OF_REQUEST)) for request in found)
