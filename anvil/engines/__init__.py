"""One small dialect for each kind of server."""

from anvil.engines.dialect import Dialect
from anvil.engines.llama_cpp import LlamaCpp

DIALECTS: dict[str, Dialect] = {
    "openai": Dialect(),
    "llama.cpp": LlamaCpp(),
}
