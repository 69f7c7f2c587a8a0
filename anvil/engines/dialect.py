"""What any OpenAI-compatible server offers. Other kinds override what they do differently."""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from anvil.engines.api import Api, pick
from anvil.formats.journal import Counters, Identity
from anvil.load.endpoint import Messages, Route, prompt_fields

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
        "spec_decode_num_draft_tokens_total": "spec_draft_tokens",
        "spec_decode_num_accepted_tokens_total": "spec_accepted",
        "num_preemptions_total": "preemptions",
        "prefix_cache_queries_total": "prefix_queries",
        "prefix_cache_hits_total": "prefix_hits",
        "num_requests_running": "running",
        "requests_processing": "running",
        "num_requests_waiting": "waiting",
        "requests_deferred": "waiting",
        "kv_cache_usage_perc": "kv_usage",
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
        listing = api.status(f"{api.endpoint.base_path}/models")
        return 200 if listing in (404, 405, 501) else listing

    def identity(self, api: Api) -> Identity:
        listed = pick(api.json(f"{api.endpoint.base_path}/models"), "data")
        entries = listed if isinstance(listed, list) else []
        ours = [entry for entry in entries if pick(entry, "id") == api.endpoint.model] or entries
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

    def count_tokens(self, api: Api, route: Route, messages: Messages) -> int | None:
        """The prompt's length with the chat template, where a route gives it without inference."""
        body = {"model": api.endpoint.model, **prompt_fields(route, messages)}
        count = pick(api.json("/tokenize", body, TOKENIZE_TIMEOUT_S), "count")
        return count if type(count) is int and 0 < count < 2**40 else None

    def counters(self, api: Api) -> Counters:
        from prometheus_client.parser import text_string_to_metric_families  # slow to import

        totals: dict[str, float] = {}
        for line in (api.text("/metrics") or "").splitlines():
            # A page has hundreds of lines, and only the few that are wanted are worth parsing.
            name = line.partition("{")[0].partition(" ")[0].rpartition(":")[2]
            if (field := self.counter_names.get(name)) is None:
                continue
            try:
                (family,) = text_string_to_metric_families(line)
                value = float(family.samples[0].value)
            except (ValueError, IndexError):
                continue
            if math.isfinite(value):
                known = totals.get(field, 0.0)
                totals[field] = max(known, value) if field == "kv_usage" else known + value
        return Counters(**totals)
