"""Runs one cell once, and keeps its records."""

import hashlib
import time

from anvil.evidence.segments import SegmentWriter
from anvil.execute.context import LaunchContext
from anvil.formats import journal, nonces
from anvil.formats.plan import Cell
from anvil.formats.records import Failure, Request, Text
from anvil.load.client import Exchange, Load
from anvil.load.endpoint import user
from anvil.load.prompts import story_prompt

_SETTLE_S = 0.02


class CellRunner:
    def __init__(self, launch: LaunchContext, cell: Cell, repeat: int) -> None:
        self._launch = launch
        self._cell = cell
        self._repeat = repeat
        self._passage = launch.passage("workloads", cell.context, story_prompt)
        self._words = len(story_prompt(self._nonce(0), self._passage.sentences).split())
        # The same for every arm, so that prompts match but for their opening.
        self._first_turn = int.from_bytes(nonces.derive(cell.id, repeat)[:3], "big")
        self._controls = launch.controls(cell.reasoning_effort)
        if cell.fixed_length:
            self._controls |= launch.server.dialect.fixed_length
        self._in_flight: dict[int, tuple[str, str]] = {}
        self._passed = 0

    def _nonce(self, prompt: int) -> str:
        return nonces.request_nonce(self._launch.key, self._cell.id, self._repeat, prompt)

    def _encode(self, index: int, max_tokens: int) -> bytes:
        number = nonces.prompt_number(index, self._cell.warm_prompts)
        nonce = self._nonce(number)
        prompt = story_prompt(nonce, self._passage.turned(self._first_turn + number))
        self._in_flight[index] = nonce, prompt
        return self._launch.endpoint.encode(user(prompt), max_tokens, self._controls)

    def run(self) -> str:
        launch, cell, repeat = self._launch, self._cell, self._repeat
        if cell.warm_prompts:
            self._prime(cell.warm_prompts)

        def stored(records: journal.Object, text: journal.Object) -> None:
            launch.part.append(
                journal.Segment(
                    arm=launch.arm, cell=cell.id, repeat=repeat, records=records, text=text
                )
            )

        tokens = cell.output_tokens
        load = Load(cell.requests, cell.concurrency, tokens, lambda n: self._encode(n, tokens))
        before = self._counters()
        with SegmentWriter(launch.store, stored) as segments:
            failures = launch.send(load, lambda exchange: segments.add(*self._record(exchange)))
        launch.server.check(failures)
        launch.part.append(
            journal.CellFinished(
                arm=launch.arm, cell=cell.id, repeat=repeat, before=before, after=self._counters()
            )
        )
        return f"{self._passed} of {cell.requests} requests passed"

    def _prime(self, prompts: int) -> None:
        launch, cell = self._launch, self._cell
        failed: list[Failure] = []

        def keep(exchange: Exchange) -> None:
            del self._in_flight[exchange.index]
            if exchange.reply.failure:
                failed.append(exchange.reply.failure)

        # One token each, so that speculation has no earlier answer to copy from.
        failures = launch.send(
            Load(prompts, cell.concurrency, 1, lambda n: self._encode(n, 1)), keep
        )
        launch.part.append(
            journal.Primed(
                arm=launch.arm,
                cell=cell.id,
                repeat=self._repeat,
                attempted=prompts,
                failures=failed,
            )
        )
        launch.server.check(failures)

    def _counters(self) -> journal.Counters:
        """Engines may count a request just after answering it, so two readings must agree."""
        server = self._launch.server
        reading = server.dialect.counters(server.api)
        for _ in range(3 if reading != journal.Counters() else 0):
            time.sleep(_SETTLE_S)
            earlier, reading = reading, server.dialect.counters(server.api)
            if reading == earlier:
                break
        return reading

    def _record(self, exchange: Exchange) -> tuple[Request, Text]:
        reply = exchange.reply
        nonce, prompt = self._in_flight.pop(exchange.index)
        self._passed += reply.failure is None
        record = Request(
            index=exchange.index,
            nonce=nonce,
            prompt_sha256=hashlib.sha256(prompt.encode()).hexdigest(),
            prompt_words=self._words,
            scheduled_ns=exchange.scheduled_ns,
            sent_ns=exchange.sent_ns,
            chunks_ns=reply.chunks_ns,
            visible_ns=reply.visible_ns,
            finish_ns=reply.finish_ns,
            closed_ns=exchange.closed_ns,
            first_lag_ns=exchange.first_lag_ns,
            end_lag_ns=exchange.end_lag_ns,
            max_lag_ns=exchange.max_lag_ns,
            status=reply.status,
            finish_reason=reply.finish_reason,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            cached_tokens=reply.cached_tokens,
            reasoning_tokens=reply.reasoning_tokens,
            failure=reply.failure,
        )
        text = Text(
            index=exchange.index,
            prompt=prompt,
            content=reply.content,
            reasoning=reply.reasoning,
            tool_calls=reply.tool_calls,
        )
        return record, text
