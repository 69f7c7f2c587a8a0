"""llama.cpp's `llama-server`."""

from collections.abc import Collection
from typing import ClassVar

from anvil.engines.api import Api, pick
from anvil.engines.dialect import TOKENIZE_TIMEOUT_S, Dialect, allowed
from anvil.formats.journal import Identity
from anvil.load.endpoint import Messages, Route, prompt_fields

_MODEL_FLAGS = {"-m", "--model", "-hf", "-hfr", "--hf-repo", "-mu", "--model-url"}


class LlamaCpp(Dialect):
    out_of_memory_signs: ClassVar = ("out of memory", "cudamalloc failed", "failed to allocate")
    port_taken_signs: ClassVar = ("address already in use", "couldn't bind http server socket")

    def default_command(self, flags: Collection[str]) -> list[str]:
        model = [] if _MODEL_FLAGS.intersection(flags) else ["--model", "{model}"]
        return ["llama-server", *model, "--host", "{host}", "--port", "{port}", "--metrics"]

    def identity(self, api: Api) -> Identity:
        props = api.json("/props")
        return super().identity(api) | allowed(
            {
                "version": pick(props, "build_info"),
                "root": pick(props, "model_path"),
                "context_tokens": pick(props, "default_generation_settings", "n_ctx"),
                "slots": pick(props, "total_slots"),
            }
        )

    def count_tokens(self, api: Api, route: Route, messages: Messages) -> int | None:
        fields = prompt_fields(route, messages)
        if route == "chat":
            fields = api.json("/apply-template", fields, TOKENIZE_TIMEOUT_S)
        if not isinstance(prompt := pick(fields, "prompt"), str):
            return None
        body = {"content": prompt, "add_special": True}
        tokens = pick(api.json("/tokenize", body, TOKENIZE_TIMEOUT_S), "tokens")
        return len(tokens) if isinstance(tokens, list) and tokens else None
