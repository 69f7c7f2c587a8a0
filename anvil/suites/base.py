"""What a kind of suite provides, and what it is given to run with.

Cases follow from the plan's seed and the block, so they match across arms, and a verifier knows
the right answers without trusting the transcripts for them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, Protocol, TypeVar, cast

import attrs
from pydantic import Field

from anvil.formats.nonces import derive
from anvil.formats.plan import Plan
from anvil.formats.records import Failure, Transcript, Turn
from anvil.formats.units import Axis, Effort, Table, Whole


class SuiteTable(Table):
    """The keys of every `[suites.NAME]` table."""

    kind: str | None = None
    """Defaults to the table's name."""
    repetitions: Annotated[Whole, Field(ge=1, le=10_000)] = 1
    blocks: Annotated[Whole, Field(ge=1)] | None = None
    """Run only in this many of the first blocks. Default: all."""
    reasoning_effort: Axis[Effort] = ["default"]


@attrs.frozen
class Case:
    id: str
    repetition: int
    seed: bytes


Compose = Callable[[str, Sequence[str]], str]


class Session(Protocol):
    """A launched engine, as one case sees it."""

    def sized_prompt(self, context: int, compose: Compose) -> str:
        """`compose(opening, sentences)`, with enough sentences to make `context` tokens."""

    def ask(self, messages: list[dict[str, Any]], max_tokens: int) -> Turn: ...


OptionsT = TypeVar("OptionsT", bound=SuiteTable)


class SuiteKind(ABC, Generic[OptionsT]):
    table: type[OptionsT]

    @abstractmethod
    def case_names(self, options: OptionsT) -> list[str]: ...

    @abstractmethod
    def tokens_needed(self, options: OptionsT) -> int:
        """The longest prompt and answer together."""

    @abstractmethod
    def run(self, options: OptionsT, case: Case, session: Session) -> list[Turn]: ...

    @abstractmethod
    def score(self, options: OptionsT, case: Case, transcript: Transcript) -> Failure | None:
        """Why the answers are wrong, or None. Requests that failed never get this far."""

    def options(self, plan: Plan, name: str) -> OptionsT:
        """The plan holds them as they were resolved, so they are not read as TOML again."""
        resolved: dict[str, Any] = plan.suites[name].options
        return cast(OptionsT, self.table.model_construct(**resolved))

    def cases(self, plan: Plan, name: str, block: int) -> list[Case]:
        return [
            Case(f"{case}-r{turn}", turn, derive(plan.seed, block, name, f"{case}-r{turn}"))
            for case in self.case_names(self.options(plan, name))
            for turn in range(plan.suites[name].repetitions)
        ]
