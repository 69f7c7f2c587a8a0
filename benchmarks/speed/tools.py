"""How to give each tool the same job, and how to read what it says that it measured."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed import cache

ANVIL = [sys.executable, "-m", "anvil"]


@dataclass(frozen=True)
class Job:
    streams: int
    requests: int
    prompt_tokens: int = 256
    output_tokens: int = 256


@dataclass(frozen=True)
class Reading:
    passed: int
    first_output_p50_ms: float
    first_output_p99_ms: float
    tpot_p50_ms: float
    achieved_concurrency: int | None = None
    findings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tool:
    name: str
    command: Callable[[Job, str, Path], list[str]]  # from the server's URL and the working folder
    read: Callable[[Path], Reading]


def _anvil_command(job: Job, url: str, folder: Path) -> list[str]:
    (folder / "recipe.toml").write_text(f'model.id = "timed"\nengine.url = "{url}"\n')
    (folder / "campaign.toml").write_text(
        f"""
        name = "speed"
        blocks = 1

        [arms.incumbent]
        recipe = "recipe.toml"

        [workloads.chat]
        context = {job.prompt_tokens}
        output_tokens = {job.output_tokens}
        concurrency = {job.streams}
        requests = {job.requests}
        fixed_length = true
        """
    )
    return [*ANVIL, "run", "campaign.toml", "--evidence", "evidence"]


def _anvil_reading(folder: Path) -> Reading:
    (path,) = folder.glob("evidence/*/summary.json")
    summary = json.loads(path.read_bytes())
    cell = summary["natural_finalist_cells"][0]
    return Reading(
        passed=cell["passed"],
        first_output_p50_ms=cell["metrics"]["time_to_first_output_p50_ms"],
        first_output_p99_ms=cell["metrics"]["time_to_first_output_p99_ms"],
        tpot_p50_ms=cell["metrics"]["tpot_p50_ms"],
        achieved_concurrency=cell["achieved_concurrency"],
        findings=tuple(finding["code"] for finding in summary["findings"]),
    )


def _vllm_rs_command(job: Job, url: str, folder: Path) -> list[str]:
    arguments = f"""
        bench serve --backend openai-chat --base-url {url} --endpoint /v1/chat/completions
        --model timed --dataset-name random --ignore-eos
        --random-input-len {job.prompt_tokens} --random-output-len {job.output_tokens}
        --max-concurrency {job.streams} --num-prompts {job.requests}
        --metric-percentiles 50,99 --save-result --result-filename result.json
    """
    return [str(cache.vllm_rs()), *shlex.split(arguments), "--tokenizer", str(cache.tokenizer())]


def _vllm_rs_reading(folder: Path) -> Reading:
    result = json.loads((folder / "result.json").read_bytes())
    return Reading(
        passed=result["completed"],
        first_output_p50_ms=result["p50_ttft_ms"],
        first_output_p99_ms=result["p99_ttft_ms"],
        tpot_p50_ms=result["p50_tpot_ms"],
    )


def _aiperf_command(job: Job, url: str, folder: Path) -> list[str]:
    # Without the two --no- flags, aiperf probes other ports.
    arguments = f"""
        profile --model timed --url {url} --endpoint-type chat --streaming
        --isl {job.prompt_tokens} --osl {job.output_tokens}
        --concurrency {job.streams} --request-count {job.requests}
        --no-gpu-telemetry --no-server-metrics --ui-type none --artifact-dir artifacts
    """
    return [str(cache.aiperf()), *shlex.split(arguments), "--tokenizer", str(cache.tokenizer())]


def _aiperf_reading(folder: Path) -> Reading:
    result = json.loads((folder / "artifacts" / "profile_export_aiperf.json").read_bytes())
    return Reading(
        passed=round(result["request_count"]["avg"]),
        first_output_p50_ms=result["time_to_first_token"]["p50"],
        first_output_p99_ms=result["time_to_first_token"]["p99"],
        tpot_p50_ms=result["inter_token_latency"]["p50"],  # (last - first) / (N - 1), as ours is
    )


TOOLS = {
    tool.name: tool
    for tool in (
        Tool("anvil", _anvil_command, _anvil_reading),
        Tool("vllm-rs", _vllm_rs_command, _vllm_rs_reading),
        Tool("aiperf", _aiperf_command, _aiperf_reading),
    )
}
