"""Values derived by hashing, so that a verifier in any language can derive them again."""

import hashlib

from anvil.formats.journal import BlockStarted, part_name

NONCE_BYTES = 6


def derive(*parts: object) -> bytes:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).digest()


def launch_key(plan_sha256: str, start: BlockStarted, arm: str) -> str:
    """Differs for every launch of every attempt, so no earlier run has seen its prompts.

    It also ties a launch's records to the attempts and runs before it, so that those cannot be
    taken out of the evidence afterwards.
    """
    part = part_name(start.block, start.run)
    return derive(plan_sha256, start.origin, *start.follows, start.taken, part, arm).hex()


def nonce(key: str, *purpose: object) -> str:
    return derive(key, *purpose)[:NONCE_BYTES].hex()


def request_nonce(key: str, cell: str, repeat: int, prompt: int) -> str:
    return nonce(key, "cell", cell, repeat, prompt)


def case_nonce(key: str, suite: str, when: str, effort: str, case_id: str) -> str:
    return nonce(key, "suite", suite, when, effort, case_id)


def prompt_number(conversation: int, pool: int | None) -> int:
    """Which prompt opens a conversation: one of its own, or the next of the cell's pool."""
    return conversation % pool if pool else conversation
