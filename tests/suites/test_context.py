import pytest

from anvil.suites import SUITES
from anvil.suites.base import Case
from anvil.suites.context import ContextTable, secret_code
from tests.support.synthetic import transcript

SUITE = SUITES["context"]
OPTIONS = ContextTable.model_validate({"context": 256, "depths": [0, 0.5, 1]})
CASE = Case("needle-256-0.500-r0", 0, (38_291).to_bytes(8, "big"))
PROMPT = "Some long passage. " * 10 + "The secret code is 48291. What is the secret code?"


def verdict(answer):
    failure = SUITE.score(OPTIONS, CASE, transcript(CASE, answer, PROMPT))
    return failure.kind if failure else None


@pytest.mark.parametrize(
    "answer",
    [
        "48291",
        "The secret code is 48291.",
        "**48291**",
        'It is "48,291", as noted in 1998.',
        "<think>Maybe 11111?</think>\n_48291_",
    ],
)
def test_the_code_passes_in_any_wording(answer):
    assert secret_code(CASE) == "48291"
    assert verdict(answer) is None


@pytest.mark.parametrize(
    "answer",
    [
        "48292",
        "482910",
        "148291",
        "A48291",
        "0.48291",
        "4829",
        "48291 or 17364",
        "It is not 48291.",
    ],
)
def test_near_misses_fail(answer):
    assert verdict(answer) == "wrong_answer"


@pytest.mark.parametrize("answer", ["", " \n", "<think>It is 48291", "<think>48291</think>"])
def test_an_answer_with_nothing_visible_fails(answer):
    assert verdict(answer) == "empty_visible_answer"


def test_an_echo_of_the_prompt_fails():
    assert verdict(PROMPT) == "echoed_prompt"


@pytest.mark.parametrize(("depth", "before"), [("0.000", 0), ("0.500", 5), ("1.000", 10)])
def test_the_needle_lies_at_its_depth(depth, before):
    class Session:
        def sized_prompt(self, context, compose):
            return compose("Opening.", ["Hay."] * 10)

        def ask(self, messages, max_tokens):
            return messages[0]["content"]

    (prompt,) = SUITE.run(OPTIONS, Case(f"needle-256-{depth}-r0", 0, CASE.seed), Session())
    assert prompt.partition("The secret code is 48291.")[0].count("Hay.") == before
