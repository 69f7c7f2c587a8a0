"""Unmeasured requests that wake an engine and show how it caches. None shares a measured prompt."""

from anvil.execute.context import LaunchContext
from anvil.execute.server import LaunchFault
from anvil.formats import journal, nonces
from anvil.load.client import Exchange, Load
from anvil.load.endpoint import user
from anvil.load.prompts import Passage, story_prompt

_WORDS = 12
_OUTPUT_TOKENS = 8
_WIDEST = 64
_LONGEST_REPEAT = 2048
_MOST_FAILURES = 3


def warm_up(launch: LaunchContext) -> None:
    plan = launch.plan
    unrelated: list[journal.Probe] = []
    repeated: list[journal.Probe] = []
    others: list[journal.Probe] = []

    def prompt(words: int, *purpose: object) -> str:
        passage = Passage.write(nonces.derive(plan.seed, launch.block, "warm-up", *purpose), words)
        return story_prompt(nonces.nonce(launch.key, "warm-up", *purpose), passage.sentences)

    def probe(into: list[journal.Probe], prompts: list[str], tokens: int, effort: str) -> bool:
        def keep(exchange: Exchange) -> None:
            reply = exchange.reply
            into.append(
                journal.Probe(
                    words=len(prompts[exchange.index].split()),
                    prompt_tokens=reply.prompt_tokens,
                    cached_tokens=reply.cached_tokens,
                    failure=reply.failure,
                )
            )

        def encode(index: int) -> bytes:
            return launch.endpoint.encode(user(prompts[index]), tokens, launch.controls(effort))

        failures = launch.send(Load(len(prompts), len(prompts), tokens, encode), keep)
        launch.server.check(failures)
        return not failures

    efforts = list(dict.fromkeys(cell.reasoning_effort for cell in plan.cells if cell.gated))
    efforts = efforts or ["default"]
    try:
        for effort in efforts:  # the effort can change the chat template
            passed = failed = 0
            while passed < 2 and failed < _MOST_FAILURES:
                text = prompt(_WORDS, "unrelated", len(unrelated))
                fine = probe(unrelated, [text], _OUTPUT_TOKENS, effort)
                passed, failed = passed + fine, failed + (not fine)
            if not passed and (failure := unrelated[-1].failure):
                message = f"Every warm-up request failed. {failure.message}"
                raise LaunchFault("arm", "warm-up-failed", message)
        if warm := [cell.context for cell in plan.cells if cell.cache == "warm"]:
            text = prompt(min(max(warm), _LONGEST_REPEAT) // 2, "repeated")
            for _ in range(2):
                probe(repeated, [text], 1, efforts[0])
        width = min(
            _WIDEST, max((cell.concurrency for cell in plan.cells if cell.gated), default=1)
        )
        if width > 1:
            probe(
                others,
                [prompt(_WORDS, "wide", n) for n in range(width)],
                _OUTPUT_TOKENS,
                efforts[0],
            )
    finally:
        launch.part.append(
            journal.WarmedUp(arm=launch.arm, unrelated=unrelated, repeated=repeated, others=others)
        )
