"""Reads answers as models word them, and refuses what only looks right."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

from anvil.formats.records import Failure, Turn

_CODE = re.compile(r"(?<![^\W_])(?<!\d\.)(\d{1,3}(?:,\d{3})+|\d{5,})(?![^\W_]|\.\d)")
_NUMBER = re.compile(r"(?<![^\W_])(?<![\d.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_DENIED = re.compile(r"(\bnot|n't|\bnever|\bno|\bcannot)\s+((be|an?|the)\s+)?[\W_]{0,5}\Z", re.I)
_HEDGED = re.compile(r"\d[\W_]{0,5}(\bor\b|\bor maybe\b|\bto\b)[\W_]{0,5}\Z", re.I)
_CONCLUSION = re.compile(r"\banswer(?: is)?[*_ ]{0,5}:|\bfinal answer is|\\boxed|####", re.I)
_DECORATION = " .!*_`\"'\u201c\u201d\u2018\u2019"
_ECHO_LENGTH = 100
_SHOWN = 200


def visible(content: str) -> str:
    """Without reasoning that an engine with no reasoning parser leaves in the answer."""
    return content.rpartition("</think>")[2].partition("<think>")[0].strip()


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def prompt_of(turn: Turn) -> str:
    asked = [message.get("content") for message in turn.messages if message.get("role") == "user"]
    if asked and isinstance(parts := asked[-1], list):
        return " ".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
    return str(asked[-1]) if asked else ""


def absent(turn: Turn) -> Failure | None:
    if visible(turn.content):
        return None
    if turn.finish_reason == "length" and (turn.reasoning or "<think>" in turn.content):
        message = "Reasoning used up the output tokens. Raise the suite's output_tokens."
        return Failure("reasoning_budget_exhausted", message)
    return Failure("empty_visible_answer", "The answer has no visible text.")


def answer_of(turn: Turn) -> str | Failure:
    """What the model says for itself. It may restate a short question, which earns it nothing."""
    if failure := absent(turn):
        return failure
    answer, prompt = visible(turn.content), prompt_of(turn).strip()
    if len(prompt) > _ECHO_LENGTH:
        answer = "" if folded(prompt)[:_ECHO_LENGTH] in folded(answer) else answer
    elif prompt:
        answer = re.sub(r"\s+".join(map(re.escape, prompt.split())), " ", answer, flags=re.I)
    return answer.strip() or Failure("echoed_prompt", "The answer repeats the prompt.")


def wrong(expected: object, answer: str) -> Failure:
    return Failure("wrong_answer", f"Expected {str(expected)[:_SHOWN]}, and got: {answer[:_SHOWN]}")


def _denied(text: str, at: int) -> bool:
    return _DENIED.search(text[max(0, at - 40) : at].replace("\u2019", "'")) is not None


def codes_in(text: str) -> list[str]:
    """Numbers of five digits or more, in order. Shorter ones, such as years, are no rival guess."""
    found = (("!" * _denied(text, m.start()), m[0].replace(",", "")) for m in _CODE.finditer(text))
    return list(dict.fromkeys(mark + code for mark, code in found if len(code) >= 5))


def gives_codes(answer: str, codes: Sequence[str]) -> Failure | None:
    """These, in this order, and no other."""
    return None if codes_in(answer) == list(codes) else wrong(f"{', '.join(codes)} alone", answer)


def numbers_in(text: str) -> list[Decimal]:
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]


def gives_number(
    answer: str, expected: Decimal, given: Collection[Decimal] = (), tolerance: Decimal = Decimal()
) -> Failure | None:
    """The first after "Answer:"; otherwise the last that is not one of those `given`."""
    *working, text = _CONCLUSION.split(answer.replace("\u2212", "-"))
    found = [(match, Decimal(match[0].replace(",", ""))) for match in _NUMBER.finditer(text)]
    new = [pair for pair in found if pair[1] not in given] or found
    if not new:
        return wrong(expected, answer)
    match, value = found[0] if working and "=" not in text else new[-1]
    hedged = _HEDGED.search(text[max(0, match.start() - 20) : match.start()]) or re.match(
        r"[\W_]{1,5}or\b[^\d\n]{0,12}\d", text[match.end() :]
    )
    right = abs(value - expected) <= tolerance and not (hedged or _denied(text, match.start()))
    return None if right else wrong(expected, answer)


def is_exactly(answer: str, expected: str) -> bool:
    """Whatever the letter case, spacing, quotes, emphasis or final stop."""
    ours, theirs = folded(answer), folded(expected)
    # A leading stop may be a decimal point.
    bare = ours.rstrip(_DECORATION).lstrip(_DECORATION.replace(".", "").replace("!", ""))
    return theirs in (ours, bare) or theirs.rstrip(".!") == bare != ""


def affirms(answer: str, phrase: str) -> bool:
    """It is there as whole words, and is nowhere denied: "did not pass" does not say "pass"."""
    text, phrase = folded(answer), folded(phrase)
    # Scripts that are written without spaces have no edges to words.
    before, after = (edge.isalnum() and edge < "\u0e00" for edge in (phrase[0], phrase[-1]))
    pattern = r"(?<![^\W_])(?<!\d[.,])" * before + re.escape(phrase)
    pattern += r"(?![^\W_])(?!(?<=\d)[.,]\d)" * after
    places = [match.start() for match in re.finditer(pattern, text)]
    return bool(places) and not any(_denied(text, at) for at in places)


def degenerate(text: str) -> Failure | None:
    """Output that log-probabilities favour, and that nobody wants."""
    text = text.strip().rstrip("\ufffd")  # the token limit may cut a character in two
    if not text:
        return Failure("empty_output", "There is no output.")
    odd = sum(c == "\ufffd" or (unicodedata.category(c) == "Cc" and not c.isspace()) for c in text)
    if odd > 0.02 * len(text) or not any(map(str.isalnum, text)):
        return Failure("garbled_output", f"The output is garbled: {text[:_SHOWN]}")
    tail = text[-600:]
    for period in range(1, len(tail) // 4 + 1):
        span = max(4 * period, 40, len(tail) // 2)
        if span <= len(tail) and tail[-span + period :] == tail[-span:-period]:
            return Failure("looping_output", f"The output loops on: {tail[-period:][:_SHOWN]}")
    return None
