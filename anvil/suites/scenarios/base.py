"""A scenario is a small world. Its tools are methods, and its checks read the world's state, so
any route to the right state passes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from anvil.formats.records import Failure
from anvil.suites import numbers
from anvil.suites.dice import Dice
from anvil.suites.json_answers import Schema

Check = Callable[[str], Failure | None]
Script = Iterator[tuple[str, Check]]
Result = dict[str, Any]

AS_NUMBER = 'End your reply with "Answer:" and the number.'


class Scenario(ABC):
    name: ClassVar[str]
    tools: ClassVar[list[Schema]]
    step = 0  # the model's turns so far

    @abstractmethod
    def __init__(self, dice: Dice) -> None: ...

    @abstractmethod
    def script(self) -> Script:
        """Each message of the user's, and the check of the answer to it."""


def unless(done: object, otherwise: str) -> Failure | None:
    return None if done else Failure("missing_tool_call", otherwise)


def is_number(answer: str, expected: int, *given: int) -> Failure | None:
    return numbers.gives_number(answer, expected, given)
