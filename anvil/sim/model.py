"""The simulator's stand-ins for a tokenizer, a prefix cache and a model."""

import math
import re
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

_TOKEN = re.compile(r"\w{1,8}|[^\w\s]")
_CODE = re.compile(r"The secret code is (\d{1,18})")
_WORDS = re.compile(r"exactly (\d{1,9}) words")
_TEMPLATE = _TOKEN.findall("<system> You are a simulated engine that runs no model. </system>")
_FILLER = re.findall(r" \w+", " this answer is simulated and comes from no model")
_CACHE_BLOCKS = 1_000_000


def last_words(body: Mapping[str, Any]) -> str:
    return str(body["messages"][-1].get("content") if "messages" in body else body["prompt"])


def tokenize(body: Mapping[str, Any]) -> list[str]:
    if "messages" not in body:
        return _TOKEN.findall(body["prompt"]) or ["<empty>"]
    tokens = list(_TEMPLATE)
    for message in body["messages"]:
        tokens += [f"<{message.get('role')}>", *_TOKEN.findall(str(message.get("content") or ""))]
    return [*tokens, "<assistant>"]


def code_in(prompt: str) -> int | None:
    codes = _CODE.findall(prompt)
    return int(codes[-1]) if codes else None


def answer(prompt: str, code: int | None, length: int, to_the_end: bool, wrong: bool) -> list[str]:
    """The code and the number of words that are asked for; otherwise filler up to `length`."""
    tokens = [] if code is None else [f"{code + wrong}"]
    if words := _WORDS.search(prompt):
        tokens += islice(cycle(_FILLER), min(length, int(words[1]) + wrong))
    elif to_the_end or code is None or "at length" in prompt[-100:]:
        tokens += islice(cycle(_FILLER), length)
    return tokens[:length]


def pieces(text: str) -> list[str]:
    return re.findall(r"\s*\w{1,8}|\s*[^\w\s]|\s+", text)


def spoiled(text: str) -> str:
    """Nearly right: its first number is one too high, or its words are the wrong way round."""
    wrong = re.sub(r"\d+", lambda match: str(int(match[0]) + 1), text, count=1)
    return wrong if wrong != text else re.sub(r"\w+(?=\W*$)", lambda match: match[0][::-1], text)


def greedy(prompt: str, length: int, faults: frozenset[str]) -> list[dict[str, Any]]:
    """Tokens with their likeliest rivals, which follow from the prompt alone."""
    chances = (
        (0.4, 0.3, 0.15, 0.1, 0.05) if "other-weights" in faults else (0.6, 0.2, 0.1, 0.05, 0.05)
    )
    positions = []
    for place in range(length):
        first = zlib.crc32(f"{prompt} {min(place, 3) if 'looping' in faults else place}".encode())
        top = [
            {"token": _FILLER[(first + rank) % len(_FILLER)], "logprob": math.log(chance)}
            for rank, chance in enumerate(chances)
        ]
        positions.append({**top[0], "top_logprobs": top})
    return positions


class PrefixCache:
    """Whole blocks of tokens, each keyed by all that precedes it. The oldest go first."""

    def __init__(self, block_tokens: int) -> None:
        self._block = block_tokens
        self._keys: OrderedDict[int, None] = OrderedDict()

    def _chain(self, tokens: Sequence[str]) -> Iterator[int]:
        key = 0
        # As in real engines, the last token is always computed afresh.
        for end in range(self._block, len(tokens), self._block):
            key = hash((key, *tokens[end - self._block : end]))
            yield key

    def use(self, tokens: Sequence[str], forget_others: bool) -> int:
        """Store a prompt, and return how many of its tokens were there already."""
        chain = list(self._chain(tokens))
        hits = next((n for n, key in enumerate(chain) if key not in self._keys), len(chain))
        if forget_others:
            self._keys.clear()
        for key in chain:
            self._keys[key] = None
            self._keys.move_to_end(key)
        while len(self._keys) > _CACHE_BLOCKS:
            self._keys.popitem(last=False)
        return hits * self._block
