"""Seeded English passages, and the prompts that are made from them."""

import random
from collections.abc import Iterator

import attrs

from anvil.load import words

_SLOTS = {
    "who": words.PEOPLE,
    "other": words.PEOPLE,
    "did": words.DID,
    "then": words.DID,
    "what": words.THINGS,
    "more": words.THINGS,
    "where": words.PLACES,
    "when": words.TIMES,
    "why": words.CIRCUMSTANCES,
    "also": words.CIRCUMSTANCES,
    "how": words.MANNERS,
    "view": words.JUDGEMENTS,
}
_SENTENCES = (
    "{when}, {who} {did} {what} {where}.",
    "{who} {how} {did} {what} because {why}.",
    "although {why}, {who} {did} {what} and {then} {more}.",
    "{who} thought it was {view}.",
    "{where}, {who} told {other} that {why}.",
    "it was {who} who {did} {what} {when}.",
    "{why}, and {also}.",
    "{who} met {other} {where}, and together they {did} {what}.",
    "nobody knew why {who} {did} {what}, but {other} called it {view}.",
    "since {why}, {who} waited {where}.",
    "{when}, word went round that {why}.",
    "{who} wrote that {why}, so {other} {how} {did} {what}.",
)
TASK = "Continue this story at length."


def opening(nonce: str) -> str:
    """The nonce in words. It comes first, so that no prefix cache can hold what follows."""
    return " ".join(words.OPENING_WORDS[byte] for byte in bytes.fromhex(nonce)) + "."


class _Slots(dict[str, str]):
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance

    def __missing__(self, slot: str) -> str:
        return self._chance.choice(_SLOTS[slot])


def _sentences(seed: bytes) -> Iterator[str]:
    chance = random.Random(seed)
    slots = _Slots(chance)
    while True:
        sentence = chance.choice(_SENTENCES).format_map(slots)
        yield sentence[0].upper() + sentence[1:]


@attrs.frozen
class Passage:
    """Whole sentences. In any order they have the same length in tokens."""

    sentences: tuple[str, ...]
    words: int

    @classmethod
    def write(cls, seed: bytes, length: int) -> "Passage":
        """Exactly `length` words. With one seed, a longer passage starts as a shorter one."""
        sentences = []
        left = length
        source = _sentences(seed)
        while left > 0:
            sentence = next(source)
            if sentence.count(" ") >= left:
                sentence = words.CLOSERS[min(left, len(words.CLOSERS)) - 1]
            sentences.append(sentence)
            left -= sentence.count(" ") + 1
        return cls(tuple(sentences), length)

    def turned(self, turn: int) -> tuple[str, ...]:
        """The sentences from another starting point. Reversed for -1, which only sizing uses."""
        if turn < 0 or not self.sentences:
            return self.sentences[::-1]
        # A large prime spreads successive turns over the whole passage.
        start = turn * 104_729 % len(self.sentences)
        return self.sentences[start:] + self.sentences[:start]


def story_prompt(nonce: str, sentences: tuple[str, ...], task: str = TASK) -> str:
    return f"{opening(nonce)}\n\n{' '.join(sentences)}\n\n{task}"
