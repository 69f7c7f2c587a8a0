"""One small dialect for each kind of server."""

from anvil.engines.dialect import Dialect
from anvil.engines.llama_cpp import LlamaCpp
from anvil.engines.ollama import Ollama
from anvil.engines.sglang import Sglang
from anvil.engines.trtllm import Trtllm
from anvil.engines.vllm import Vllm

DIALECTS: dict[str, Dialect] = {
    "openai": Dialect(),
    "vllm": Vllm(),
    "sglang": Sglang(),
    "llama.cpp": LlamaCpp(),
    "trtllm": Trtllm(),
    "ollama": Ollama(),
}
