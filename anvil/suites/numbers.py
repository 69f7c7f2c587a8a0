"""Finds the number that an answer concludes with, among those of its working."""

import re
from collections.abc import Collection
from fractions import Fraction

from anvil.formats.records import Failure
from anvil.suites import oracles

_SPELLINGS = (
    (r"(?<=\d)(\{,\}|\\,|[\u202f\u2009\u00a0])(?=\d{3})", ","),
    (r"\\[dt]?frac\{(\d{1,30})\}\{(\d{1,30})\}", r"\1/\2"),
    (r"[\u2212\u2013]", "-"),
    (r"-\\?[$\u20ac\u00a3](?=\d)", "-"),
    (r"(?<=[a-zA-Z}])\^\{?\d\}?", ""),  # the power of a unit
)
_NUMBER = re.compile(
    r"(?<![A-Za-z\d.])-?((\d{1,3}(,\d{3}){1,10}|\d{1,30})(\.\d{1,30})?|\.\d{1,30})"
    r"(e[+-]?\d{1,2}|/[1-9]\d{0,29})?(?!\d)"
)
_MARKER = re.compile(r"\banswer[*_ ]{0,5}(:|is\b)|\\boxed|####(?= ?-?[\d,.]+\s*\Z)", re.I)
_SUM = re.compile(r"([\d .,+*/()x\u00d7\u00f7-]{1,80}=){1,10}")
_INTRODUCED = re.compile(r"(=|:|\bis|\bare|\bgets?)[\W_]{0,5}\Z")
_HEDGE_BEFORE = re.compile(r"\d(, |-|[\W_]{0,5}\b(or|or maybe|to)\b[\W_]{0,5})\Z", re.I)
_HEDGE_AFTER = re.compile(
    r"(, |-)\d|[\W_]{1,5}(or|to)\b[^\d\n]{0,12}\d| ?(hundred|thousand|[mb]illion)\b", re.I
)
_SECOND_THOUGHT = re.compile(r"\b(wait|actually|correction|wrong)\b", re.I)


def _plain(text: str) -> str:
    for pattern, usual in _SPELLINGS:
        text = re.sub(pattern, usual, text)
    return text


def _value(match: re.Match[str]) -> Fraction:
    top, _, bottom = match[0].replace(",", "").partition("/")
    return Fraction(top) / int(bottom or 1)


def numbers_in(text: str) -> set[Fraction]:
    return set(map(_value, _NUMBER.finditer(_plain(text))))


def _conclusion(
    answer: str, expected: Fraction, given: Collection[Fraction]
) -> re.Match[str] | None:
    starts = [marker.end() for marker in _MARKER.finditer(answer)][-20:]
    first = next(filter(None, (_NUMBER.search(answer, at) for at in reversed(starts))), None)
    if first and not _SECOND_THOUGHT.search(answer, first.end()):
        worked = _SUM.match(answer, first.start())
        if worked and worked[0].count("(") <= worked[0].count(")"):  # else it is an aside
            return _NUMBER.search(answer, worked.end())
        return first
    if not (found := list(_NUMBER.finditer(answer))):
        return None
    last, new = found[-1], [match for match in found if _value(match) not in given]
    introduced = _INTRODUCED.search(answer[max(0, last.start() - 20) : last.start()])
    if introduced and (not new or _value(last) == expected):
        return last
    return new[-1] if new else found[0]


def gives_number(
    answer: str,
    expected: Fraction | int,
    given: Collection[Fraction | int] = (),
    tolerance: Fraction | int = 0,
) -> Failure | None:
    """`given` holds the numbers of the question, which an answer may well repeat."""
    text = _plain(answer)
    match = _conclusion(text, Fraction(expected), set(map(Fraction, given)))
    if (
        match is None
        or abs(_value(match) - expected) > tolerance
        or oracles.is_denied(text, match.start())
        or _HEDGE_BEFORE.search(text[max(0, match.start() - 20) : match.start()])
        or _HEDGE_AFTER.match(text, match.end())
    ):
        return oracles.wrong(f"{float(expected):.15g}", answer)
    return None
