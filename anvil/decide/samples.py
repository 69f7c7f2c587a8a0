"""The records of one run of a cell, as columns. NaN stands for unknown."""

from collections import Counter
from collections.abc import Iterable, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from anvil.formats.records import NORMAL_FINISHES, Failure, Request

Column = NDArray[np.float64]

_MS = 1e6
_RECONNECT_NS = 2_000_000  # opening the next connection may take this long without being lag


@attrs.frozen(kw_only=True, eq=False)
class Samples:
    """What metrics are made from. Each column has a value for every passed request."""

    first_ms: Column
    visible_ms: Column
    end_ms: Column
    prompt_tokens: Column
    completion_tokens: Column
    cached_tokens: Column
    gaps_ms: Column  # between the chunks of each request, one request after another
    window_ms: float  # first send to last end, over failed requests too
    spec_drafts: float = np.nan
    spec_accepted: float = np.nan

    def __len__(self) -> int:
        return len(self.end_ms)


def pool(runs: Sequence[Samples]) -> Samples:
    def joined(name: str) -> Column | float:
        values = [getattr(run, name) for run in runs]
        return np.concatenate(values) if isinstance(values[0], np.ndarray) else sum(values)

    return Samples(**{f.name: joined(f.name) for f in attrs.fields(Samples)})  # type: ignore[arg-type]


@attrs.frozen(kw_only=True, eq=False)
class Tally:
    """The samples, and the rest of what the records say."""

    samples: Samples
    unlagged: Samples | None = None  # had the client never been late; None if it never was
    longest_lag_ms: float = 0.0
    prompt_words: Column
    estimated: int = 0  # passed requests whose tokens had to be counted as chunks
    failures: tuple[Failure, ...] = ()
    finish_reasons: dict[str, int] = attrs.Factory(dict)
    achieved_concurrency: int = 1

    @property
    def attempted(self) -> int:
        return len(self.samples) + len(self.failures)


def _failure(request: Request) -> Failure | None:
    if request.failure is None and request.finish_reason not in NORMAL_FINISHES:
        return Failure("abnormal_finish", f"The finish reason was {request.finish_reason!r}.")
    return request.failure


def _most_at_once(spans: NDArray[np.int64]) -> int:
    sends, closes = np.sort(spans[:, 0]), np.sort(spans[:, 2])
    in_flight = np.arange(1, len(sends) + 1) - np.searchsorted(closes, sends, side="right")
    return int(in_flight.max(initial=0))


def tally(requests: Iterable[Request]) -> Tally:
    rows: list[tuple[float | None, ...]] = []
    spans: list[tuple[int, int, int]] = []
    gaps: list[Column] = [np.empty(0)]
    late_gaps: list[tuple[int, float]] = []  # for each stall, the gap that it may have stretched
    failures: list[Failure] = []
    finishes: Counter[str] = Counter()
    estimated = gap_count = lost_ns = longest_ns = 0
    for request in requests:
        sent, chunks = request.sent_ns, request.chunks_ns
        if request.finish_reason:
            finishes[request.finish_reason] += 1
        if failure := _failure(request):
            failures.append(failure)
            spans.append((sent, request.closed_ns, request.closed_ns))
            continue
        end = max(chunks[-1] if chunks else sent, request.finish_ns or sent)
        spans.append((sent, end, request.closed_ns))
        tokens = request.completion_tokens
        if tokens is None or (tokens == 0 and chunks):
            tokens, estimated = len(chunks), estimated + 1
        rows.append(
            (
                chunks[0] - sent if chunks else None,
                None if request.visible_ns is None else request.visible_ns - sent,
                end - sent,
                request.first_lag_ns,
                request.end_lag_ns,
                request.prompt_tokens,
                tokens,
                request.cached_tokens,
                request.prompt_words,
            )
        )
        if len(chunks) > 1:
            stamps = np.array(chunks)
            gaps.append((stamps[1:] - stamps[:-1]) / _MS)
            if request.max_lag_ns:
                late_gaps.append((gap_count + int(gaps[-1].argmax()), request.max_lag_ns / _MS))
            gap_count += len(chunks) - 1
        turnaround = max(0, sent - request.scheduled_ns - _RECONNECT_NS)
        lost_ns += request.end_lag_ns + turnaround
        lags = (request.first_lag_ns, request.end_lag_ns, request.max_lag_ns, turnaround)
        longest_ns = max(longest_ns, *lags)

    columns = np.array(rows, dtype=np.float64).reshape(-1, 9).T
    first, visible, end_ms, first_lag, end_lag = columns[:5] / _MS
    times = np.array(spans, dtype=np.int64).reshape(-1, 3)
    streams = _most_at_once(times)
    samples = Samples(
        first_ms=first,
        visible_ms=visible,
        end_ms=end_ms,
        prompt_tokens=columns[5].copy(),
        completion_tokens=columns[6].copy(),
        cached_tokens=columns[7].copy(),
        gaps_ms=np.concatenate(gaps),
        window_ms=float(times[:, 1].max() - times[:, 0].min()) / _MS if spans else 0.0,
    )
    unlagged = None
    if longest_ns:
        unlagged = attrs.evolve(
            samples,
            first_ms=first - first_lag,
            visible_ms=visible - np.where(visible == first, first_lag, 0),
            end_ms=end_ms - end_lag,
            gaps_ms=_shortened(samples.gaps_ms, late_gaps),
            window_ms=samples.window_ms - lost_ns / _MS / max(1, streams),
        )
    return Tally(
        samples=samples,
        unlagged=unlagged,
        longest_lag_ms=longest_ns / _MS,
        prompt_words=columns[8].copy(),
        estimated=estimated,
        failures=tuple(failures),
        finish_reasons=dict(sorted(finishes.items())),
        achieved_concurrency=streams,
    )


def _shortened(gaps: Column, late: Sequence[tuple[int, float]]) -> Column:
    if not late:
        return gaps
    gaps = gaps.copy()
    for index, lag_ms in late:
        gaps[index] = max(0.0, gaps[index] - lag_ms)
    return gaps
