"""Turns a prompt into tokens."""

import re
import time
from collections.abc import Iterator

STEP_S = 0.012


def count_tokens(prompt: str) -> int:
    return len(prompt.split()) + 3


def generate(prompt: str, length: int, to_the_end: bool) -> Iterator[str]:
    """Repeats a secret code, if it is told one."""
    codes = re.findall(r"secret code is (\d+)", prompt)
    tokens = codes[-1:] if codes and not to_the_end else [" word"] * length
    for token in tokens:
        time.sleep(STEP_S)
        yield token
