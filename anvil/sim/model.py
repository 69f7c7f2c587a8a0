"""The simulator's stand-ins for a tokenizer, a prefix cache and a model."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

_TOKEN = re.compile(r"\w{1,8}|[^\w\s]")
_CODE = re.compile(r"The secret code is (\d+)")
_TEMPLATE = _TOKEN.findall("<system> You are a simulated engine that runs no model. </system>")
_FILLER = re.findall(r" \w+", " this answer is simulated and comes from no model")
_CACHE_BLOCKS = 1_000_000


def tokenize(messages: Sequence[Mapping[str, Any]]) -> list[str]:
    tokens = list(_TEMPLATE)
    for message in messages:
        tokens += [f"<{message.get('role')}>", *_TOKEN.findall(str(message.get("content") or ""))]
    return [*tokens, "<assistant>"]


def answer(prompt: str, length: int, to_the_end: bool, wrong: bool) -> list[str]:
    """A secret code where the prompt holds one; otherwise filler up to `length` tokens."""
    found = _CODE.search(prompt)
    tokens = ["The", " code", " is", f" {int(found[1]) + wrong}", "."] if found else []
    if to_the_end or not found:
        tokens += islice(cycle(_FILLER), length)
    return tokens[:length]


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
