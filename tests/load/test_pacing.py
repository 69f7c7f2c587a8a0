import statistics
from itertools import islice, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anvil.formats.plan import Arrivals
from anvil.load import arrivals
from anvil.load.checks import Checks

CHECKS = Checks(canary=True, exact_words=3, offset=12345)


@pytest.mark.parametrize(
    ("kind", "shape", "spread"), [("constant", None, 0), ("poisson", None, 1), ("bursty", 0.25, 2)]
)
def test_arrivals_have_their_rate_and_their_spread(kind, shape, spread):
    times = arrivals.times(Arrivals(rate=50, kind=kind, burstiness=shape), b"seed")
    gaps = [later - earlier for earlier, later in pairwise(islice(times, 20_000))]
    assert statistics.fmean(gaps) == pytest.approx(0.02, rel=0.05)
    assert statistics.pstdev(gaps) / 0.02 == pytest.approx(spread, abs=0.1)


@given(st.integers(0, 10**7), st.integers(0, 10**7))
def test_every_request_has_a_marker_of_its_own_that_is_known_anywhere_else(index, other):
    found = CHECKS.canary_in(f"It is {CHECKS.marker(other)}.", "", [index], index, 10**7 + 1)
    assert found == ("own" if other == index else "foreign")


@pytest.mark.parametrize(
    ("content", "reasoning", "found"),
    [
        ("**{own}**, then 12345678", "", "own"),
        ("{own} after {earlier}", "", "own"),
        ("{own}7", "", "missing"),
        ("Nothing", "{own}", "missing"),
        ("{own} and {other}", "", "foreign"),
        ("{own}", "{other}", "foreign"),
    ],
)
def test_an_answer_must_hold_its_canary_and_no_other(content, reasoning, found):
    markers = {"own": CHECKS.marker(5), "earlier": CHECKS.marker(2), "other": CHECKS.marker(6)}
    texts = (content.format(**markers), reasoning.format(**markers))
    assert CHECKS.canary_in(*texts, [2, 5], 5, 10) == found


def test_words_are_counted_without_the_canary_or_stray_marks():
    assert CHECKS.words_in(f"{CHECKS.marker(0)}: it's well-made,\n - naïve. ", 0) == 3
