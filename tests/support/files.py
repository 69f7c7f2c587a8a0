"""A small valid campaign, as text, for tests of the spec to vary."""

from anvil.spec.build import build_plan

FILES = {
    "campaigns/c.toml": """\
name = "trial"
seed = 7
blocks = 4
limitations = ["Naïve prompts only."]

[arms.incumbent]
recipe = "../recipes/base.toml"

[arms.new]
recipe = "../recipes/new.toml"

[request]
temperature = 1.0
top_p = 0.95

[workloads.chat]
context = [1024, 32768]
concurrency = [1, 4]
cache = ["cold", "warm"]
output_tokens = 256
requests = 12

[suites.context]
context = 4096

[gates.faster]
metric = "throughput_tok_s"
where = { workload = "chat", concurrency = 4 }
min_gain = "5%"

[gates.ceiling]
metric = "e2e_p50_ms"
max = 20000

[gates.needles]
suite = "context"
min_pass_rate = "90%"
""",
    "recipes/base.toml": """\
[model]
id = "org/model"
revision = "abc"
context_tokens = 65536

[engine]
kind = "llama.cpp"
command = ["server", "--port", "{port}"]
ready_timeout = "90s"
pins = ["weights.bin"]

[engine.flags]
ctx-size = 65536
enforce-eager = true
spec = { method = "mtp", tokens = 2 }

[engine.env]
ORDER = "PCI"
""",
    "recipes/new.toml": """\
extends = "base.toml"
unset = ["engine.flags.enforce-eager"]

[engine.flags]
spec = { tokens = 3 }
scale = 1.0
""",
    "recipes/weights.bin": "weights",
}


def write(folder, old="", new="", files=None, save=str.encode):
    """The campaign's path, with `old` replaced by `new` in the first file that has it."""
    texts = FILES | (files or {})
    if old:
        name = next(name for name, text in texts.items() if old in text)
        texts[name] = texts[name].replace(old, new, 1)
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(save(text) if name.endswith(".toml") else text.encode())
    return folder / "campaigns/c.toml"


def plan_of(folder, *edit, **options):
    return build_plan(write(folder, *edit, **options)).plan
