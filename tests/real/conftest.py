import pytest

from anvil.demo.campaign import alone_in, cache_folder
from anvil.demo.fetch import BUILD, fetch_engine, fetch_models


@pytest.fixture(scope="session")
def llama():
    """Makes the recipe of a real llama.cpp server."""
    with alone_in(cache_folder() / "demo") as folder:
        fetch_engine(folder, print)
        fetch_models(folder, print)

    def recipe(**flags):
        server = str(folder / f"llama.cpp-{BUILD}/bin/llama-server")
        usual = {
            "model": str(folder / "smollm2-135m-q8_0.gguf"),
            "c": 2048,
            "t": 1,
            "metrics": True,
        }
        return {
            "engine": {
                "kind": "llama.cpp",
                "command": [server, "--host", "{host}", "--port", "{port}", "--offline"],
                "flags": usual | flags,
                "env": {"MKL_NUM_THREADS": 1, "OMP_NUM_THREADS": 1},
            }
        }

    return recipe
