"""What a measured request asks of its answer: a canary, and an exact number of words."""

import re
from collections.abc import Collection
from typing import Literal

import attrs

_FIRST, _SPAN = 10_000_000, 90_000_000
_STRIDE = 48_271_003  # shares no factor with the span, so no two requests have one marker
_UNSTRIDE = pow(_STRIDE, -1, _SPAN)
_MARKER = re.compile(r"(?<!\d)[1-9]\d{7}(?!\d)")
_WORD = re.compile(r"[^\W_]")
UNUSED = _SPAN - 1  # the index whose marker priming and sizing carry


@attrs.frozen
class Checks:
    """A marker follows from its request's index, and back, so none has to be remembered."""

    canary: bool
    exact_words: int | None
    offset: int = 0

    def marker(self, index: int) -> str:
        return str(_FIRST + (self.offset + index * _STRIDE) % _SPAN)

    def instruction(self, index: int) -> str:
        """Empty where nothing is checked."""
        length = f"exactly {self.exact_words} words"
        if not self.canary:
            return f"Answer in {length}, and write nothing else." if self.exact_words else ""
        code = f"The secret code is {self.marker(index)}."
        if self.exact_words:
            return f"{code} Write the secret code, then {length}, and nothing else."
        return f"{code} What is the secret code? Say it, then go on at length."

    def canary_in(
        self, content: str, reasoning: str, own: Collection[int], index: int, issued: int
    ) -> Literal["own", "missing", "foreign"] | None:
        """`own` holds the indexes of the whole conversation; none yet reaches `issued`."""
        if not self.canary:
            return None
        for marker in _MARKER.findall(f"{content} {reasoning}"):
            other = (int(marker) - _FIRST - self.offset) * _UNSTRIDE % _SPAN
            if other < issued and other not in own:
                return "foreign"
        return "own" if self.marker(index) in _MARKER.findall(content) else "missing"

    def words_in(self, content: str, index: int) -> int | None:
        if not self.exact_words:
            return None
        text = content.replace(self.marker(index), " ", 1) if self.canary else content
        return sum(_WORD.search(word) is not None for word in text.split())
