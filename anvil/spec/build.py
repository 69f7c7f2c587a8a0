"""Resolves a campaign and its recipes into a plan."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import attrs

from anvil.decide.gates import GATES
from anvil.errors import BadInput, suggest
from anvil.formats.plan import PLAN_VERSION, RULES_VERSION, Arm, Cell, Plan, Suite
from anvil.formats.units import chooser, show
from anvil.spec.campaign import CampaignFile, WorkloadTable
from anvil.spec.document import Document, Key
from anvil.spec.gates import resolve_gate
from anvil.spec.inherit import Source, Sources, Written, leaves, refuse_secret
from anvil.spec.pins import Hasher
from anvil.spec.resolve import Recipe
from anvil.spec.validate import validate
from anvil.suites import SUITES
from anvil.suites.base import SuiteTable

MAX_CELLS = 10_000
MAX_CASES = 100_000

# Left to themselves, engines choose different sampling, and would not be doing the same work.
_SAMPLING = {"temperature": 1.0, "top_p": 1.0}
_RESERVED = {
    **dict.fromkeys(("messages", "prompt", "stream", "stream_options", "n"), "Remove it."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "Use the workload's output_tokens."),
    "model": "Use the recipe's model.served_name.",
}


@attrs.frozen
class Built:
    plan: Plan
    sources: list[Source]  # the campaign first
    notes: list[str]


def build_plan(path: Path, hasher: Hasher | None = None) -> Built:
    sources = Sources(path)
    document = sources.campaign.document
    if "arms" not in document.data and {"engine", "extends"} & set(document.data):
        raise BadInput(f"{path} is a recipe. Name a campaign file, whose [arms] point at recipes.")
    campaign = validate(CampaignFile, document.data, document)
    if not (campaign.workloads or campaign.suites):
        raise document.error(("workloads",), "Nothing would be measured. Add a [workloads.NAME].")
    incumbent = _incumbent(campaign, document)
    cells = _cells(campaign, document)
    tables = {name: _suite_table(name, data, document) for name, data in campaign.suites.items()}
    suites = {name: _suite(name, table, campaign, document) for name, table in tables.items()}
    gates = {
        name: resolve_gate(name, table, cells, suites, document)
        for name, table in campaign.gates.items()
    }
    efforts = {cell.reasoning_effort for cell in cells}
    efforts.update(effort for suite in suites.values() for effort in suite.reasoning_effort)
    recipes, requests = {}, {}
    for name, arm in sorted(campaign.arms.items()):
        named = Written(arm.recipe, sources.campaign, ("arms", name, "recipe"))
        recipes[name] = Recipe(sources, named)
        requests[name] = _request(campaign, name, efforts != {"default"}, sources.campaign)
        _check_fit(campaign, tables, name, recipes[name].model.context_tokens, document)

    hasher = hasher or Hasher()
    arms = {
        name: Arm.model_validate(
            {
                "role": "incumbent"
                if name == incumbent
                else campaign.arms[name].role or "candidate",
                "model": recipe.model,
                "engine": recipe.engine(hasher),
                "request": requests[name],
            }
        )
        for name, recipe in recipes.items()
    }
    plan = Plan.model_validate(
        {
            "schema": PLAN_VERSION,
            "rules": RULES_VERSION,
            "name": campaign.name,
            "seed": campaign.seed,
            "blocks": campaign.blocks,
            "idle_timeout_s": campaign.idle_timeout,
            "incumbent": incumbent,
            "arms": arms,
            "order": _order([incumbent, *sorted(set(arms) - {incumbent})], campaign),
            "cells": cells,
            "suites": suites,
            "gates": gates,
            "limitations": campaign.limitations,
        }
    )
    for name, gate in gates.items() if not plan.is_scout else ():
        if reason := GATES[gate.kind].hopeless(gate, plan):
            raise document.error(("gates", name, gate.kind), f"No result could pass. {reason}")
    notes = [note for recipe in recipes.values() for note in recipe.notes]
    notes += [
        f"{cell.id} has {cell.requests} requests, too few to reach its concurrency."
        for cell in cells
        if cell.requests < cell.concurrency
    ][:3]
    return Built(plan, list(sources.read.values()), list(dict.fromkeys(notes)))


def _incumbent(campaign: CampaignFile, document: Document) -> str:
    claimed = sorted(name for name, arm in campaign.arms.items() if arm.role == "incumbent")
    name = campaign.incumbent or (claimed[0] if claimed else "incumbent")
    if name not in campaign.arms:
        if campaign.incumbent:
            message = f"There is no arm {show(name)}. {suggest(name, campaign.arms)}"
            raise document.error(("incumbent",), message)
        first = next(iter(campaign.arms))
        message = f'No arm is the incumbent. Name one so, or put incumbent = "{first}" at the top.'
        raise document.error(("arms",), message)
    for other, arm in campaign.arms.items():
        if arm.role and (arm.role == "incumbent") != (other == name):
            raise document.error(("arms", other, "role"), f"The incumbent is {name}. Remove this.")
    return name


def _order(arms: list[str], campaign: CampaignFile) -> list[list[str]]:
    """Two arms alternate and more rotate, so that drift favours none of them."""
    starts = ((campaign.seed + block) % len(arms) for block in range(campaign.blocks))
    return [arms[start:] + arms[:start] for start in starts]


def _axes(workload: WorkloadTable) -> list[list[Any]]:
    return [workload.context, workload.concurrency, workload.cache, workload.reasoning_effort]


def _cells(campaign: CampaignFile, document: Document) -> list[Cell]:
    cells: list[Cell] = []
    for name, workload in sorted(campaign.workloads.items()):
        if (total := len(cells) + math.prod(map(len, _axes(workload)))) > MAX_CELLS:
            message = (
                f"This brings the campaign to {total:,} cells, over the limit of {MAX_CELLS:,}."
            )
            raise document.error(("workloads", name), message)
        for context, concurrency, cache, effort in product(*_axes(workload)):
            requests = workload.requests or max(12, concurrency)
            warm_prompts = min(requests, workload.warm_prompts or max(16, concurrency))
            suffix = "" if effort == "default" else f"/{effort}"
            cells.append(
                Cell(
                    id=f"{name}/ctx{context}/c{concurrency}/{cache}{suffix}",
                    workload=name,
                    context=context,
                    concurrency=concurrency,
                    cache=cache,
                    reasoning_effort=effort,
                    requests=requests,
                    warm_prompts=warm_prompts if cache == "warm" else None,
                    **workload.model_dump(
                        include={
                            "output_tokens",
                            "fixed_length",
                            "repeats",
                            "max_error_rate",
                            "gated",
                        }
                    ),
                )
            )
    return cells


def _suite_table(name: str, data: dict[str, Any], document: Document) -> SuiteTable:
    try:
        kind = chooser(SUITES)(data.get("kind", name))
    except ValueError as error:
        raise document.error(("suites", name, "kind"), f"The kind of suite {error}") from None
    table: SuiteTable = validate(
        SUITES[kind].table, data | {"kind": kind}, document, ("suites", name)
    )
    return table


def _suite(name: str, table: SuiteTable, campaign: CampaignFile, document: Document) -> Suite:
    kind = table.kind or name
    if table.blocks and table.blocks > campaign.blocks:
        message = f"The campaign has only {campaign.blocks}. Lower this, or leave it out for all."
        raise document.error(("suites", name, "blocks"), message)
    if len(SUITES[kind].case_names(table)) * table.repetitions > MAX_CASES:
        raise document.error(("suites", name), f"This is over the limit of {MAX_CASES:,} cases.")
    return Suite(
        kind=kind,
        blocks=table.blocks or campaign.blocks,
        repetitions=table.repetitions,
        reasoning_effort=tuple(table.reasoning_effort),
        options=table.model_dump(exclude=set(SuiteTable.model_fields), exclude_none=True),
    )


def _request(campaign: CampaignFile, arm: str, has_efforts: bool, source: Source) -> dict[str, Any]:
    request: dict[str, Any] = dict(_SAMPLING)
    layers = {("request",): campaign.request, ("arms", arm, "request"): campaign.arms[arm].request}
    for at, fields in layers.items():
        for key, value in leaves(fields, at):
            refuse_secret(Written(value, source, key))
        for field in fields:
            if field in _RESERVED:
                raise source.document.error((*at, field), f"anvil sets this. {_RESERVED[field]}")
            if field == "reasoning_effort" and has_efforts:
                message = "A workload or suite sets reasoning_effort too. Set it in one place."
                raise source.document.error((*at, field), message)
        request = _overlaid(request, fields)
    return request


def _overlaid(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _overlaid(base.get(key), value) for key, value in over.items()}


def _check_fit(
    campaign: CampaignFile,
    suites: dict[str, SuiteTable],
    arm: str,
    limit: int | None,
    document: Document,
) -> None:
    needs: dict[Key, int] = {
        ("workloads", name, "context"): max(workload.context) + workload.output_tokens
        for name, workload in campaign.workloads.items()
    }
    for name, table in suites.items():
        needs["suites", name, "context"] = SUITES[table.kind or name].tokens_needed(table)
    for key, tokens in needs.items():
        if limit is not None and tokens > limit:
            raise document.error(
                key,
                f"The prompt and its answer need {tokens:,} tokens, and the model of {arm} has "
                f"context_tokens = {limit}. Lower context or output_tokens by {tokens - limit:,}.",
            )
