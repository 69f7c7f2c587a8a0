"""What any OpenAI-compatible server offers. Other kinds override what they do differently."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from anvil.engines.api import Api, pick
from anvil.formats.journal import Counters, Identity

TOKENIZE_TIMEOUT_S = 120


def allowed(fields: Mapping[str, Any]) -> Identity:
    """Identity is short values from named fields alone, as whole replies can hold API keys."""
    return {
        name: value[:500].encode(errors="replace").decode() if type(value) is str else value
        for name, value in fields.items()
        if type(value) is str or (type(value) is int and abs(value) < 2**53)
    }


class Dialect:
    fixed_length: ClassVar[Mapping[str, Any]] = {"ignore_eos": True}
    # Without the engine's own prefix, so that vLLM behind this kind is read too.
    counter_names: ClassVar[Mapping[str, str]] = {
        "generation_tokens_total": "generated_tokens",
        "tokens_predicted_total": "generated_tokens",
        "spec_decode_num_drafts_total": "spec_drafts",
        "spec_decode_num_accepted_tokens_total": "spec_accepted",
    }
    out_of_memory_signs: ClassVar[tuple[str, ...]] = ("out of memory",)
    port_taken_signs: ClassVar[tuple[str, ...]] = ("address already in use",)

    def default_command(self, flags: Collection[str]) -> list[str] | None:
        return None

    def readiness(self, api: Api) -> int | None:
        """200 once the server takes requests; else its status, or None where nothing answers."""
        status = api.status("/health")
        if status is None or status >= 500:
            return status
        # /health is often open to all, and only this shows whether our key is accepted.
        listing = api.status("/v1/models")
        return 200 if listing in (404, 405, 501) else listing

    def identity(self, api: Api, model: str) -> Identity:
        listed = pick(api.json("/v1/models"), "data")
        entries = listed if isinstance(listed, list) else []
        ours = [entry for entry in entries if pick(entry, "id") == model] or entries
        entry = ours[0] if len(ours) == 1 else None
        return allowed(
            {
                "model": pick(entry, "id"),
                "owned_by": pick(entry, "owned_by"),
                "root": pick(entry, "root"),
                "context_tokens": pick(entry, "max_model_len") or pick(entry, "meta", "n_ctx"),
                "weights_bytes": pick(entry, "meta", "size"),
                "version": pick(api.json("/version"), "version"),
            }
        )

    def count_tokens(
        self, api: Api, model: str, messages: Sequence[Mapping[str, Any]]
    ) -> int | None:
        """The prompt's length with the chat template, where a route gives it without inference."""
        body = {"model": model, "messages": messages}
        count = pick(api.json("/tokenize", body, TOKENIZE_TIMEOUT_S), "count")
        return count if type(count) is int and 0 < count < 2**40 else None

    def counters(self, api: Api) -> Counters:
        from prometheus_client.parser import text_string_to_metric_families  # slow to import

        totals: dict[str, float] = {}
        lines = (api.text("/metrics") or "").splitlines()
        for line in (line for line in lines if any(name in line for name in self.counter_names)):
            try:
                families = list(text_string_to_metric_families(line))
            except (ValueError, IndexError):
                continue
            for sample in (sample for family in families for sample in family.samples):
                field = self.counter_names.get(sample.name.rpartition(":")[2])
                if field and math.isfinite(sample.value):
                    totals[field] = totals.get(field, 0.0) + sample.value
        return Counters(**totals)
