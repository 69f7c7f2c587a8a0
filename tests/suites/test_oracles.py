import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anvil.formats.records import ToolCall
from anvil.suites import oracles
from anvil.suites.cases import meets
from anvil.suites.dice import Dice
from anvil.suites.structured import check
from anvil.suites.structured_cases import JSON_FORMS, TOOL_FORMS, json_prompt, slots
from tests.support.synthetic import turn

PROMPT = "Did test 6 of 7 pass, in Paris?"
SCHEMA = json.dumps({"type": "object", "properties": {"a": {"pattern": "^x+$"}}, "required": ["a"]})
VALUES = slots(Dice(b"seed"))
WORDINGS = [
    (
        {"exact": "Paris"},
        ["Paris", " paris.\n", "**Paris**", '"Paris"', "<think>Lyon?</think>Paris"],
        ["Paris, Texas", "Pari", "Not Paris"],
    ),
    ({"exact": "5"}, ["5", "5."], [".5", "-5", "55"]),
    (
        {"contains": ["pass"]},
        ["It did pass.", "PASS", f"{PROMPT} Yes, a pass."],
        ["It did not pass.", "It didn\u2019t pass", "passport", "bypass"],
    ),
    ({"contains": ["42", "km"]}, ["42 km.", "km: **42**"], ["42", "42.5 km", "1,42 km", "142 km"]),
    ({"contains": ["東京"]}, ["首都は東京です"], ["京都"]),
    ({"regex": r"(?i)\bparis\b"}, ["In PARIS."], ["Parisian"]),
    (
        {"number": "42"},
        [
            "42",
            "It is 42.",
            "6 * 7 = 42",
            "42.0 of 7",
            "40 + 2. **Answer:** 42 (not 41)",
            r"\boxed{42}",
        ],
        ["43", "-42", "420", "4.2", "41 or 42", "42 or 43", "not 42", "42? No, 48.", "none"],
    ),
    (
        {"number": "1250"},
        [
            *(
                "Answer: 1250 (25 * 52 = 1300, minus 50)",
                "The answer is 1250, as 25 * 50 = 1250, 2 * 3 = 6.",
            ),
            *(
                "#### Step 2\nadd 50 to get 1250",
                r"\boxed{1{,}250}",
                "1\u202f250 m^2",
                "答案是1250",
            ),
            *("Answer: 25 * 50 = 1250", "#### 1250", "1.25e3", "2500/2"),
        ],
        [
            *("Answer: -$1250", "Answer: \u20131250", "Answer: 1250/2", "1250 million", "1250e5"),
            *(
                "Answer: 1250-1300",
                "Answer: 1250, 1251",
                "Answer: 1250. Wait, it is 1260.",
                "9" * 2_000_000,
            ),
        ],
    ),
    (
        {"number": "7"},
        ["7 is larger than 6.", "Of 6 and 7 it is 7."],
        ["6 is larger than 7.", PROMPT[:-1]],
    ),
    ({"contains": ["5"]}, ["5", "a-5"], ["-5"]),
    ({"number": "1234.5", "tolerance": "0.1"}, ["$1,234.55"], ["1234.7"]),
    (
        {"json_schema": SCHEMA},
        ['{"a": "xx"}', 'Here:\n```json\n{"a": "x"}\n```'],
        ["{}", '{"a": "y"}', '{"a": "x"', '{"a": "y", "a": "x"}', '{"a": NaN}', "[" * 9999],
    ),
]


@pytest.mark.parametrize(("expected", "right", "wrong"), WORDINGS)
def test_right_answers_pass_in_any_wording_and_nothing_else_does(expected, right, wrong):
    assert [answer for answer in right if meets(turn(answer, PROMPT), expected)] == []
    assert [a for a in (*wrong, "", PROMPT) if not meets(turn(a, PROMPT), expected)] == []


@given(st.text(), st.text(), st.sampled_from([expected for expected, _, _ in WORDINGS]))
def test_no_answer_breaks_an_oracle(answer, prompt, expected):
    failure = meets(turn(answer, prompt), expected)
    assert failure is None or failure.message


def test_a_long_question_may_be_restated_and_a_greeting_returned():
    question = "Tell me, " * 20 + "what is 20 minus 10?"
    assert meets(turn(f"{question} It is 10.", question), {"number": "10"}) is None
    assert meets(turn(question[:-1], question), {"number": "10"}).kind == "echoed_prompt"
    assert meets(turn("Hello to you!", "Hello"), {"contains": ["hello"]}) is None
    assert meets(turn("It is 10.<think>Or 9?</think> Bye.", question), {"number": "10"}) is None


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    assert meets(turn("a" * 5000 + "!"), {"regex": "^(a+)+$"}).kind == "wrong_answer"


@pytest.mark.parametrize("form", JSON_FORMS, ids=lambda form: form.name)
def test_json_is_checked_by_schema_and_by_value(form):
    def verdict(answer, strict=False):
        failure = check(form, VALUES, strict, turn(answer))
        return failure and failure.kind

    value, other = form.value(VALUES), form.value(slots(Dice(b"other")))
    shuffled = json.dumps(dict(reversed(value.items())), indent=2, ensure_ascii=False)
    fenced = f"```json\n{shuffled}\n```"
    assert [verdict(json.dumps(value), True), verdict(shuffled), verdict(fenced)] == [None] * 3
    assert verdict(fenced, strict=True) == verdict(json_prompt(form, VALUES)) == "invalid_json"
    assert verdict(json.dumps(other)) == "wrong_answer"
    assert verdict(json.dumps(value | {"more": 1})) == "schema_violation"
    assert verdict("") == "empty_visible_answer"


@pytest.mark.parametrize("form", TOOL_FORMS, ids=lambda form: form.name)
def test_a_tool_call_is_checked_by_name_schema_and_value(form):
    def verdict(*calls, content=""):
        made = [ToolCall("1", *call) for call in calls]
        failure = check(form, VALUES, False, turn(content, tool_calls=made))
        return failure and failure.kind

    name, right = form.schema["function"]["name"], json.dumps(form.value(VALUES))
    assert verdict((name, right)) is verdict((name, right), content="At once.") is None
    assert verdict((name, json.dumps(form.value(slots(Dice(b"other")))))) == "wrong_answer"
    assert verdict((name, right[:-1])) == "malformed_arguments"
    assert verdict((name, "{}")) == "invalid_arguments"
    assert verdict(("other", right)) == verdict((name, right), (name, right)) == "wrong_tool_call"
    assert verdict(content=f"<tool_call>{right}") == "unparsed_tool_call"
    assert verdict(content=form.text.format_map(VALUES)) == "missing_tool_call"
    assert verdict() == "empty_visible_answer"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("A lamp gives light, and a kettle boils water for the tea that we drink.", None),
        ("| a | b |\n|---|---|\n| one thing | another |\n and a cut character \ufffd", None),
        (" \n", "empty_output"),
        ("!!!!!!", "garbled_output"),
        ("The \ufffd\ufffd of \x00 it", "garbled_output"),
        ("It is" + " very good" * 20, "looping_output"),
    ],
)
def test_empty_garbled_and_looping_output_is_caught(text, kind):
    failure = oracles.degenerate(text)
    assert (failure and failure.kind) == kind
