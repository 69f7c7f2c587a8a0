"""What the steps of a launch share."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from anvil.credentials import Redactor
from anvil.evidence.journal import Journal
from anvil.evidence.store import Store
from anvil.execute.progress import Display
from anvil.execute.server import LaunchFault, Server
from anvil.formats import journal, nonces
from anvil.formats.plan import Plan
from anvil.formats.records import Failure
from anvil.load import sizing
from anvil.load.client import Exchange, Load, run_closed_loop
from anvil.load.endpoint import Endpoint, Messages, user
from anvil.load.prompts import Passage

Passages = dict[tuple[str, int], Passage]


@attrs.frozen(kw_only=True)
class LaunchContext:
    plan: Plan
    block: int
    arm: str
    key: str
    server: Server
    endpoint: Endpoint
    part: Journal
    store: Store
    redact: Redactor
    display: Display
    passages: Passages  # the block's: sized on the first arm to need each, and then shared

    def controls(self, effort: str) -> dict[str, Any]:
        asked = {} if effort == "default" else {"reasoning_effort": effort}
        return {**self.plan.arms[self.arm].request, **asked}

    def send(self, load: Load, on_exchange: Callable[[Exchange], None]) -> list[Failure]:
        """Run a load, and return one failure of each class, for `server.check`."""
        failures: dict[str, Failure] = {}
        stalls = done = 0
        # Each stall costs the whole idle timeout, so a hung engine must not get every request.
        too_many = 3 * load.concurrency

        def receive(exchange: Exchange) -> None:
            nonlocal stalls, done
            if failure := exchange.reply.failure:
                failure = exchange.reply.failure = Failure(
                    failure.kind, self.redact(failure.message)
                )
                failures.setdefault(failure.kind, failure)
            stalls = stalls + 1 if failure and failure.kind == "stalled" else 0
            done += 1
            on_exchange(exchange)
            self.display.within(done, load.requests)

        run_closed_loop(
            self.endpoint, load, receive, lambda: stalls >= too_many or self.server.has_ended()
        )
        if done < load.requests:
            self.server.check(failures.values())
            raise LaunchFault("arm", "unresponsive", f"{stalls} requests in a row stalled.")
        return list(failures.values())

    def ask(self, messages: Messages, max_tokens: int, controls: Mapping[str, Any]) -> Exchange:
        """One request. The caller keeps its evidence, and then calls `server.check`."""
        exchanges: list[Exchange] = []
        request = self.endpoint.encode(messages, max_tokens, controls)
        self.send(Load(1, 1, max_tokens, lambda _: request), exchanges.append)
        return exchanges[0]

    def passage(
        self, purpose: str, context: int, compose: Callable[[str, tuple[str, ...]], str]
    ) -> Passage:
        """A passage that brings `compose(nonce, sentences)` to `context` tokens."""
        if (purpose, context) in self.passages:
            return self.passages[purpose, context]
        probed = False

        def count(passage: Passage) -> int | None:
            nonlocal probed
            nonce = nonces.nonce(self.key, "sizing", purpose, context, passage.words)
            messages = user(compose(nonce, passage.turned(-1)))
            server = self.server
            if not probed and (
                n := server.dialect.count_tokens(server.api, self.endpoint.model, messages)
            ):
                return n
            probed = True
            reply = self.ask(messages, 1, self.controls("default")).reply
            server.check([reply.failure] if reply.failure else [])
            return reply.prompt_tokens

        seed = nonces.derive(self.plan.seed, self.block, purpose, context)
        passage, counted = sizing.fit(seed, context, count)
        self.part.append(
            journal.Sized(
                purpose=purpose,
                context=context,
                counted=counted,
                sized_on=self.arm,
                method="estimate" if counted is None else "usage" if probed else "tokenize",
            )
        )
        self.passages[purpose, context] = passage
        return passage
