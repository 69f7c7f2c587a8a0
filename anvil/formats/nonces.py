"""Values derived by hashing, so that a verifier in any language can derive them again."""

import hashlib

NONCE_BYTES = 6


def derive(*parts: object) -> bytes:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).digest()


def launch_key(plan_sha256: str, salt: str, part: str, arm: str) -> str:
    """Differs for every launch of every attempt, so no earlier run has seen its prompts."""
    return derive(plan_sha256, salt, part, arm).hex()


def nonce(key: str, *purpose: object) -> str:
    return derive(key, *purpose)[:NONCE_BYTES].hex()


def request_nonce(key: str, cell: str, repeat: int, prompt: int) -> str:
    return nonce(key, "cell", cell, repeat, prompt)


def case_nonce(key: str, suite: str, effort: str, case_id: str) -> str:
    return nonce(key, "suite", suite, effort, case_id)


def prompt_number(index: int, warm_prompts: int | None) -> int:
    """Which prompt a request sends: its own, or the next of a warm cell's primed ones."""
    return index % warm_prompts if warm_prompts else index
