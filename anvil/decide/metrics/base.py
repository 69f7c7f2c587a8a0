"""A metric is a named figure. A measure computes one or more of them from samples."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import attrs
import numpy as np

from anvil.decide.samples import Column, Samples

Better = Literal["higher", "lower"] | None

# The fewest requests whose worst is, at 95% confidence, beyond the true percentile.
TAIL_REQUESTS = {"p95": 59, "p99": 299}
_PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99}


@attrs.frozen(kw_only=True)
class Metric:
    name: str = ""
    unit: str
    better: Better
    follows_length: bool = False  # it moves when answers get longer or shorter
    counts_output: bool = False  # it is made from the server's count of output tokens
    min_output_tokens: int = 1
    min_requests: int = 1


class Figure(NamedTuple):
    value: float | None
    complete: bool  # no passed request lacked it


@attrs.frozen
class Measure:
    metrics: tuple[Metric, ...]
    compute: Callable[[Samples], Sequence[Figure]]


def ratio(top: Column, bottom: Column) -> Column:
    """Unknown wherever the divisor is not above zero."""
    return top / np.where(bottom > 0, bottom, np.nan)


def _known(values: Column) -> Column:
    return values[~np.isnan(values)]


def single(metric: Metric, compute: Callable[[Samples], float]) -> Measure:
    def figures(samples: Samples) -> list[Figure]:
        value = compute(samples) if len(samples) else math.nan
        return [Figure(value, True) if math.isfinite(value) else Figure(None, False)]

    return Measure((metric,), figures)


def mean(metric: Metric, column: Callable[[Samples], Column]) -> Measure:
    def figures(samples: Samples) -> list[Figure]:
        known = _known(column(samples))
        value = float(known.mean()) if len(known) else None
        return [Figure(value, 0 < len(known) == len(samples))]

    return Measure((metric,), figures)


def distribution(pattern: str, like: Metric, column: Callable[[Samples], Column]) -> Measure:
    """Nearest-rank percentiles and the mean, named by filling in `pattern`."""

    def figures(samples: Samples) -> list[Figure]:
        values = column(samples)
        known = _known(values)
        size = len(known)
        if not size:
            return [Figure(None, False)] * (len(_PERCENTILES) + 1)
        average = known.sum() / size
        known.sort()
        ranked = [known[-(-size * rank // 100) - 1] for rank in _PERCENTILES.values()]
        return [Figure(float(value), size == len(values)) for value in (*ranked, average)]

    metrics = tuple(
        attrs.evolve(like, name=pattern.format(stat), min_requests=TAIL_REQUESTS.get(stat, 1))
        for stat in (*_PERCENTILES, "mean")
    )
    return Measure(metrics, figures)
