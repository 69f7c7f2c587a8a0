import json

import pytest

from anvil.formats.records import Failure, ToolCall
from anvil.sim.agent import act
from anvil.sim.model import spoiled
from anvil.suites.agentic import play
from anvil.suites.classes import class_of
from anvil.suites.dice import Dice
from anvil.suites.scenarios import SCENARIOS
from tests.support.synthetic import turn

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}
each_scenario = pytest.mark.parametrize("name", BY_NAME)


def last_request(messages):
    return [m["content"] for m in messages if m["role"] == "user"][-1]


def outcome(name, text=str, calls=list, seed=b"seed", **fields):
    """Of a model that sees only the messages, and whose steps are then changed."""

    def ask(messages):
        solution = act(messages)
        made = calls([(tool, json.dumps(arguments)) for tool, arguments in solution.calls])
        said = last_request(messages) if text == "echo" else text(solution.text)
        tool_calls = [ToolCall("", *call) for call in made]
        return turn(said, last_request(messages), tool_calls=tool_calls, **fields)

    failure = play(BY_NAME[name](Dice(seed)), ask)
    return failure and class_of(failure)


@each_scenario
def test_each_can_be_solved_from_what_is_shown_in_several_wordings(name):
    assert {outcome(name, seed=bytes([n])) for n in range(8)} == {None}
    assert outcome(name, lambda text: f"<think>12345?</think>Done. **{text}**") is None
    assert outcome(name, lambda text: text.replace("Answer:", "That comes to")) is None


@each_scenario
def test_a_near_miss_an_echo_silence_and_doing_nothing_all_fail(name):
    assert (
        outcome(name, spoiled, lambda calls: [(t, spoiled(a.replace("+", "-"))) for t, a in calls])
        is not None
    )
    assert outcome(name, "echo") == outcome(name, lambda _: "") == "final_answer_failure"
    assert outcome(name, lambda _: "It is done, and the tests pass.", lambda _: []) is not None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"text": spoiled}, "final_answer_failure"),
        ({"calls": lambda calls: [("nothing", "{}")]}, "protocol_failure"),
        ({"calls": lambda calls: [("find_customer", '{"name": 7}')]}, "protocol_failure"),
        ({"calls": lambda calls: [("find_customer", '{"name": "x"}')]}, "protocol_failure"),
        ({"calls": lambda calls: [("find_customer", '{"name": ')]}, "parser_failure"),
        ({"text": lambda _: "<tool_call>{}", "calls": lambda _: []}, "parser_failure"),
        (
            {"text": lambda _: "", "reasoning": "Hm", "finish_reason": "length"},
            "reasoning_budget_exhausted",
        ),
        ({"failure": Failure("http_error", "HTTP 500: broken")}, "infrastructure_failure"),
    ],
)
def test_each_failure_has_its_class(changes, expected):
    assert outcome("dependent-result", **changes) == expected


def scripted(name, *steps):
    turns = iter(
        [*(turn(tool_calls=[ToolCall("", t, json.dumps(a))]) for t, a in steps), turn("Done.")]
    )
    return play(BY_NAME[name](Dice(b"seed")), lambda _: next(turns))


@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        ("total = fee - discount + count * price", None),
        ("# fixed\ntotal = -(discount - fee) + (price * count) / 1\n", None),
        ("total = price * count + fee", "wrong_answer"),
        ("total = __import__('os').getpid()", "wrong_answer"),
        ("total = 1 / 0", "wrong_answer"),
    ],
)
def test_any_formula_that_is_right_mends_the_bug_and_none_is_run(formula, kind):
    write = ("write_file", {"path": "./invoice.py", "content": formula})
    failure = scripted("debug-loop", write, ("run_tests", {}))
    assert (failure and failure.kind) == kind
    assert scripted("debug-loop", write) is not None


def test_calls_that_must_be_parallel_fail_one_at_a_time():
    scenario = BY_NAME["parallel-tools"](Dice(b"seed"))
    cities = next(scenario.script())[0].partition(": ")[2].partition("?")[0].split(", ")
    failure = scripted("parallel-tools", *(("count_stock", {"city": city}) for city in cities))
    assert "in one turn" in failure.message
