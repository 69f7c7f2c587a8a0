"""Runs one suite at one reasoning effort, and keeps its transcripts."""

from typing import Any

import attrs
import msgspec

from anvil.evidence.segments import SEGMENT_BYTES
from anvil.execute.context import LaunchContext
from anvil.execute.prompting import passages
from anvil.execute.replica import LaunchFault
from anvil.formats import journal, nonces
from anvil.formats.records import Transcript, Turn
from anvil.load.prompts import opening
from anvil.suites import SUITES
from anvil.suites.base import Case, Compose

_MOST_STALLS = 3


@attrs.frozen
class _Session:
    launch: LaunchContext
    suite: str
    case: Case
    nonce: str
    controls: dict[str, Any]

    def sized_prompt(self, context: int, compose: Compose) -> str:
        purpose = f"suite {self.suite}"
        (passage,) = passages(
            self.launch, purpose, context, lambda n, text: compose(opening(n), text)
        )
        turn = int.from_bytes(self.case.seed[-3:], "big")
        return compose(opening(self.nonce), passage.turned(turn))

    def ask(self, messages: list[dict[str, Any]], max_tokens: int) -> Turn:
        exchange = self.launch.ask(messages, max_tokens, self.controls)
        reply = exchange.reply
        return Turn(
            messages=messages,
            content=reply.content,
            reasoning=reply.reasoning,
            tool_calls=reply.tool_calls,
            finish_reason=reply.finish_reason,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            elapsed_ns=exchange.closed_ns - exchange.sent_ns,
            failure=reply.failure,
        )


def run_suite(launch: LaunchContext, name: str, effort: str) -> str:
    kind = SUITES[launch.plan.suites[name].kind]
    options, controls = kind.options(launch.plan, name), launch.controls(effort)
    cases = kind.cases(launch.plan, name, launch.block)
    lines = bytearray()
    passed = stalls = 0

    def keep() -> None:
        if lines:
            stored = launch.store.put(bytes(lines))
            lines.clear()
            launch.part.append(
                journal.Transcripts(
                    arm=launch.arm,
                    suite=name,
                    reasoning_effort=effort,
                    request=controls,
                    transcripts=stored,
                )
            )

    try:
        for done, case in enumerate(cases):
            launch.display.within(done, len(cases))
            nonce = nonces.case_nonce(launch.key, name, effort, case.id)
            turns = kind.run(options, case, _Session(launch, name, case, nonce, controls))
            transcript = Transcript(case_id=case.id, nonce=nonce, turns=turns)
            lines += msgspec.json.encode(transcript) + b"\n"
            errors = [turn.failure for turn in turns if turn.failure]
            right = not errors and kind.score(options, case, transcript) is None
            passed += right
            # A failure is written at once, so that not even kill -9 can erase it.
            if not right or len(lines) >= SEGMENT_BYTES:
                keep()
            launch.server.check(errors)
            stalls = stalls + 1 if any(error.kind == "stalled" for error in errors) else 0
            if stalls >= _MOST_STALLS:
                raise LaunchFault("arm", "unresponsive", f"{stalls} cases in a row stalled.")
    finally:
        keep()
    return f"{passed} of {len(cases)} cases passed"
