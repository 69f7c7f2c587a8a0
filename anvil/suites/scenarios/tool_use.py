"""Scenarios about calling tools: in order, at once, on a result, and after an error."""

from collections import defaultdict
from typing import ClassVar

from anvil.formats.records import Failure
from anvil.suites import oracles
from anvil.suites.dice import GOODS, NAMES, TOWNS, Dice
from anvil.suites.json_answers import TEXT, WHOLE, one_of, tool
from anvil.suites.scenarios.base import AS_NUMBER, Result, Scenario, Script, is_number, unless

_STEPS = ("drain", "backup", "upgrade", "restart")


class ToolSequence(Scenario):
    name = "tool-sequence"
    tools: ClassVar = [tool(step, f"Runs the {step} of a server.", server=WHOLE) for step in _STEPS]

    def __init__(self, dice: Dice) -> None:
        self._server = dice.number(2, 99)
        self._order = dice.several(_STEPS, len(_STEPS))
        self._receipt = dice.codes(1)[0]
        self._done: list[str] = []

    def _do(self, step: str, server: int) -> Result:
        self._done.append(step if server == self._server else f"{step} of server {server}")
        return {"done": True} | ({"receipt": self._receipt} if self._done == self._order else {})

    def drain(self, server: int) -> Result:
        return self._do("drain", server)

    def backup(self, server: int) -> Result:
        return self._do("backup", server)

    def upgrade(self, server: int) -> Result:
        return self._do("upgrade", server)

    def restart(self, server: int) -> Result:
        return self._do("restart", server)

    def _check(self, answer: str) -> Failure | None:
        if self._done != self._order:
            ran = ", ".join(self._done) or "nothing"
            return Failure("wrong_tool_call", f"Expected {', '.join(self._order)}; it ran {ran}.")
        return oracles.gives_codes(answer, [self._receipt])

    def script(self) -> Script:
        steps = ", ".join(self._order)
        request = f"On server {self._server}, run these once each, in this order: {steps}."
        yield f"{request} Then tell me the receipt number.", self._check


class Parallel(Scenario):
    name = "parallel-tools"
    tools: ClassVar = [tool("count_stock", "Counts the stock of one city's depot.", city=TEXT)]

    def __init__(self, dice: Dice) -> None:
        self._stock = dict(zip(dice.several(TOWNS, 3), dice.several(range(11, 99), 3), strict=True))
        self._counted: dict[int, set[str]] = defaultdict(set)

    def count_stock(self, city: str) -> Result:
        if (city := city.strip().title()) not in self._stock:
            return {"error": f"The depots are: {', '.join(self._stock)}."}
        self._counted[self.step].add(city)
        return {"city": city, "units": self._stock[city], "turn": self.step}

    def _check(self, answer: str) -> Failure | None:
        together = set(self._stock) in self._counted.values()
        return unless(together, "It never counted all three depots in one turn.") or is_number(
            answer, sum(self._stock.values()), *self._stock.values()
        )

    def script(self) -> Script:
        yield (
            f"What is the total stock of these depots: {', '.join(self._stock)}? Counts are valid "
            f"only if all three calls are made together, in one turn. {AS_NUMBER}",
            self._check,
        )


class DependentResult(Scenario):
    name = "dependent-result"
    tools: ClassVar = [
        tool("find_customer", "Finds a customer's account number.", name=TEXT),
        tool("get_points", "The loyalty points of an account.", account=WHOLE),
    ]

    def __init__(self, dice: Dice) -> None:
        self._name = dice.pick(NAMES)
        self._account, self._points = int(dice.codes(1)[0]), dice.number(101, 999)

    def find_customer(self, name: str) -> Result:
        known = name.strip().title() == self._name
        return {"account": self._account} if known else {"error": "No such customer."}

    def get_points(self, account: int) -> Result:
        return {"points": self._points} if account == self._account else {"error": "No account."}

    def script(self) -> Script:
        yield (
            f"How many loyalty points does the customer {self._name} have? {AS_NUMBER}",
            lambda answer: is_number(answer, self._points, self._account),
        )


class ErrorRecovery(Scenario):
    name = "error-recovery"
    tools: ClassVar = [
        tool("get_price", "An item's price in cents.", item=TEXT, source=one_of("main", "mirror"))
    ]

    def __init__(self, dice: Dice) -> None:
        self._item, self._cents = dice.pick(GOODS), dice.number(101, 999)
        self._failed_at: int | None = None

    def get_price(self, item: str, source: str) -> Result:
        self._failed_at = self._failed_at or self.step
        if self.step == self._failed_at:
            return {"error": f"The {source} source timed out. Try again, or use the other."}
        known = item.strip().lower() == self._item
        return {"cents": self._cents} if known else {"error": f"The only item is {self._item}."}

    def script(self) -> Script:
        yield (
            f"What is the price in cents of the item named {self._item}? {AS_NUMBER}",
            lambda answer: is_number(answer, self._cents),
        )
