"""Scenarios in which the model changes a file."""

import ast
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from anvil.formats.records import Failure
from anvil.suites import json_answers, oracles
from anvil.suites.dice import NAMES, TOWNS, Dice
from anvil.suites.json_answers import TEXT, tool
from anvil.suites.scenarios.base import Result, Scenario, Script, unless

_FILE_TOOLS = [
    tool("read_file", "Reads a file.", path=TEXT),
    tool("write_file", "Replaces the whole of a file.", path=TEXT, content=TEXT),
]
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_BUGS = (
    "price * count + fee + discount",
    "price + count + fee - discount",
    "price * (count + fee) - discount",
    "price * count - fee - discount",
)
_MAX_FORMULA = 500


class _OneFile(Scenario):
    _path: ClassVar[str]
    _content = ""
    _written = False

    def _absent(self, path: str) -> Result | None:
        known = path.removeprefix("./") == self._path
        return None if known else {"error": f"The only file is {self._path}."}

    def read_file(self, path: str) -> Result:
        return self._absent(path) or {"content": self._content}

    def write_file(self, path: str, content: str) -> Result:
        if not (error := self._absent(path)):
            self._content, self._written = content, True
        return error or {"written": True}


class StructuredEdit(_OneFile):
    name = "structured-edit"
    tools: ClassVar = _FILE_TOOLS
    _path = "settings.json"

    def __init__(self, dice: Dice) -> None:
        (old, self._port), (first, self._owner) = (
            dice.several(range(3000, 9000), 2),
            dice.several(NAMES, 2),
        )
        server = {"port": old, "region": dice.pick(TOWNS), "tls": True}
        before = {"server": server, "owners": [first], "retries": dice.number(1, 9), "proxy": None}
        self._content = json.dumps(before, indent=2)
        self._after = before | {
            "server": server | {"port": self._port},
            "owners": [first, self._owner],
        }

    def _check(self, _answer: str) -> Failure | None:
        try:
            right = json_answers.same(json_answers.parse(self._content), self._after)
        except ValueError:
            right = False
        wrong = None if right else oracles.wrong(json.dumps(self._after), self._content)
        return unless(self._written, "It never wrote the file.") or wrong

    def script(self) -> Script:
        yield (
            f"In {self._path}, set the server's port to {self._port}, and add {self._owner} to the "
            "end of the owners. Change nothing else.",
            self._check,
        )


def _value(node: ast.expr, names: Mapping[str, int]) -> float:
    """A model's formula is never run as code."""
    match node:
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand, names)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return float(_OPERATORS[type(op)](_value(left, names), _value(right, names)))
    raise ValueError


def _total(source: str, names: Mapping[str, int]) -> float | None:
    try:
        match ast.parse(source.strip() if len(source) <= _MAX_FORMULA else "").body:
            case [ast.Assign(targets=[ast.Name(id="total")], value=formula)]:
                return _value(formula, names)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        pass
    return None


class DebugLoop(_OneFile):
    name = "debug-loop"
    tools: ClassVar = [*_FILE_TOOLS, tool("run_tests", "Runs the tests.")]
    _path = "invoice.py"

    def __init__(self, dice: Dice) -> None:
        self._content = (
            "# The fee is added once for the order, and the discount is then taken off.\n"
            f"total = {dice.pick(_BUGS)}\n"
        )
        names = ("price", "count", "fee", "discount")
        self._tests = [dict(zip(names, dice.several(range(3, 30), 4), strict=True)) for _ in "abc"]
        self._passed: str | None = None

    def run_tests(self) -> Result:
        for given in self._tests:
            expected = given["price"] * given["count"] + given["fee"] - given["discount"]
            if (got := _total(self._content, given)) is None:
                rule = "must be one line, total = ..., with only its names, numbers and + - * /"
                return {"passed": False, "error": f"{self._path} {rule}"}
            if got != expected:
                return {"passed": False, "given": given, "expected": expected, "got": str(got)}
        self._passed = self._content
        return {"passed": True}

    def _check(self, _answer: str) -> Failure | None:
        tested = self._passed == self._content
        if self._written and not self.run_tests()["passed"]:
            return oracles.wrong("a formula that passes the tests", self._content)
        return unless(tested, "It did not end with a fix that it had tested.")

    def script(self) -> Script:
        yield f"The tests of {self._path} fail. Fix it, and run them until they pass.", self._check
