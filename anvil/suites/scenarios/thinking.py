"""Scenarios in which the work is the model's own."""

from typing import ClassVar

from anvil.formats.records import Failure
from anvil.suites import oracles
from anvil.suites.dice import GOODS, NAMES, PLACES, Dice
from anvil.suites.json_answers import NUMBER, TEXT, many, one_of, tool
from anvil.suites.scenarios.base import AS_NUMBER, Result, Scenario, Script, is_number, unless

_JOBS = ("paint", "wire", "plaster", "glaze", "tile", "survey", "insulate", "sand", "seal")


class Planning(Scenario):
    name = "planning"
    tools: ClassVar = [tool("submit_plan", "Files the jobs, first to last.", jobs=many(TEXT))]

    def __init__(self, dice: Dice) -> None:
        order = dice.several(_JOBS, 6)
        needs = [(order[dice.number(0, at - 1)], order[at]) for at in range(1, len(order))]
        self._rules = dice.several(needs, len(needs))
        # Listed last to first, so that copying the list is never a plan.
        self._jobs = order[::-1]
        self._filed: list[str] | None = None

    def submit_plan(self, jobs: list[str]) -> Result:
        self._filed = [job.strip().lower() for job in jobs]
        return {"filed": True}

    def _check(self, _answer: str) -> Failure | None:
        if (plan := self._filed) is None:
            return unless(False, "It filed no plan.")
        if sorted(plan) != sorted(self._jobs):
            return oracles.wrong("each job once", ", ".join(plan))
        broken = (f"{a} before {b}" for a, b in self._rules if plan.index(a) > plan.index(b))
        return next((oracles.wrong(rule, ", ".join(plan)) for rule in broken), None)

    def script(self) -> Script:
        rules = " ".join(f"Do {first} before {second}." for first, second in self._rules)
        jobs = ", ".join(self._jobs)
        yield f"File a plan that does each of these jobs once: {jobs}. {rules}", self._check


class Reasoning(Scenario):
    name = "reasoning"
    tools: ClassVar = [
        tool("calculate", "Does one sum.", a=NUMBER, operator=one_of("+", "-", "*"), b=NUMBER)
    ]

    def __init__(self, dice: Dice) -> None:
        self._item = dice.pick(GOODS)
        self._facts = (*dice.several(range(12, 30), 2), dice.number(31, 99), dice.number(2, 9))

    def calculate(self, a: float, operator: str, b: float) -> Result:
        if max(abs(a), abs(b)) > 1e15:
            return {"error": "That is too large."}
        return {"result": a + b if operator == "+" else a - b if operator == "-" else a * b}

    def script(self) -> Script:
        crates, each, broken, more = self._facts
        sound = crates * each - broken
        yield (
            f"A shop gets {crates} crates of {each} {self._item}s each, and {broken} of the "
            f"{self._item}s are broken. How many are not broken? {AS_NUMBER}",
            lambda answer: is_number(answer, sound, *self._facts),
        )
        yield (
            f"Then {more} more such crates come, with nothing broken. How many are not broken "
            f"now, in all? {AS_NUMBER}",
            lambda answer: is_number(answer, sound + more * each, sound, *self._facts),
        )


class LateRecall(Scenario):
    name = "late-recall"
    tools: ClassVar = [tool("get_door_code", "The door code of a building.", building=TEXT)]

    def __init__(self, dice: Dice) -> None:
        self._name = dice.pick(NAMES)
        self._booking, *codes = dice.codes(6)
        self._doors = dict(zip(dice.several(PLACES, 5), codes, strict=True))

    def get_door_code(self, building: str) -> Result:
        code = self._doors.get(building.strip().lower().removeprefix("the "))
        return {"code": code} if code else {"error": f"Known: {', '.join(self._doors)}."}

    def script(self) -> Script:
        yield (
            f"I am {self._name}, and my booking number is {self._booking}. Note it.",
            lambda _: None,
        )
        for place, code in self._doors.items():
            yield (
                f"What is the door code of the {place}? Give that code and no other.",
                lambda answer, code=code: oracles.gives_codes(answer, [code]),  # type: ignore[misc]
            )
        yield (
            "What is my booking number? Give that number and no other.",
            lambda answer: oracles.gives_codes(answer, [self._booking]),
        )
