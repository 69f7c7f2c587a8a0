"""The `context` suite: can the model find one fact, at a set depth in a long prompt?"""

import re
from collections.abc import Sequence
from itertools import product

from pydantic import field_validator

from anvil.formats.records import Failure, Transcript, Turn
from anvil.formats.units import Axis, Portion, Tokens
from anvil.suites.base import Case, Session, SuiteKind, SuiteTable

_QUESTION = "What is the secret code?"
_THINKING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
_NUMBER = re.compile(r"(?<![^\W_])(?<!\d\.)(\d{1,3}(?:,\d{3})+|\d{4,})(?![^\W_]|\.\d)")
_DENIAL = r"(\bnot|n't|\bnever)\s+(be\s+)?[\W_]*"


class ContextTable(SuiteTable):
    context: Axis[Tokens]
    """Prompt tokens, as the server counts them."""
    depths: Axis[Portion] = [0.1, 0.5, 0.9]
    """How far into the prompt the needle lies."""
    output_tokens: Tokens = 256
    """Room for the answer, reasoning included."""

    @field_validator("depths")
    @classmethod
    def _tell_apart(cls, depths: list[float]) -> list[float]:
        if len({f"{depth:.3f}" for depth in depths}) < len(depths):
            raise ValueError("Two depths are within 0.1% of each other. Remove one.")
        return depths


def _needles(options: ContextTable) -> dict[str, tuple[int, float]]:
    places = product(options.context, options.depths)
    return {f"needle-{context}-{depth:.3f}": (context, depth) for context, depth in places}


def secret_code(case: Case) -> str:
    return str(10_000 + int.from_bytes(case.seed[:8], "big") % 90_000)


class ContextSuite(SuiteKind[ContextTable]):
    table = ContextTable

    def case_names(self, options: ContextTable) -> list[str]:
        return list(_needles(options))

    def tokens_needed(self, options: ContextTable) -> int:
        return max(options.context) + options.output_tokens

    def run(self, options: ContextTable, case: Case, session: Session) -> list[Turn]:
        context, depth = _needles(options)[case.id.rpartition("-r")[0]]
        needle = f"The secret code is {secret_code(case)}."

        def compose(opening: str, sentences: Sequence[str]) -> str:
            at = round(len(sentences) * depth)
            haystack = " ".join([*sentences[:at], needle, *sentences[at:]])
            return f"{opening}\n\n{haystack}\n\n{_QUESTION}"

        prompt = session.sized_prompt(context, compose)
        return [session.ask([{"role": "user", "content": prompt}], options.output_tokens)]

    def score(self, options: ContextTable, case: Case, transcript: Transcript) -> Failure | None:
        turn, code = transcript.turns[-1], secret_code(case)
        answer = _THINKING.sub("", turn.content).strip()
        if not answer:
            return Failure("empty_visible_answer", "The answer has no visible text.")
        prompt = str(turn.messages[0].get("content", "")) if turn.messages else ""
        if len(prompt) > 100 and prompt[:100] in answer:
            return Failure("echoed_prompt", "The answer repeats the prompt.")
        given = {number.replace(",", "") for number in _NUMBER.findall(answer)}
        # Shorter numbers, such as years, are no rival guess.
        if {number for number in given if len(number) >= len(code)} != {code} or re.search(
            _DENIAL + code, answer, re.IGNORECASE
        ):
            return Failure("wrong_answer", f"Expected {code} alone, and got: {answer[:200]}")
        return None
