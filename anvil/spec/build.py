"""Resolves a campaign and its recipes into a plan."""

from pathlib import Path
from typing import Any

import attrs

from anvil.decide.gates import GATES
from anvil.errors import BadInput
from anvil.formats.plan import PLAN_VERSION, RULES_VERSION, Plan, Suite
from anvil.formats.units import chooser
from anvil.spec.arms import Arms
from anvil.spec.campaign import CampaignFile
from anvil.spec.cells import Workloads
from anvil.spec.document import Document
from anvil.spec.gates import resolve_gate
from anvil.spec.inherit import Source, Sources
from anvil.spec.pins import Hasher, Unpinnable
from anvil.spec.restore import resolve_restore
from anvil.spec.validate import validate
from anvil.suites import SUITES
from anvil.suites.base import SuiteTable

MAX_CASES = 100_000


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
    workloads = Workloads(campaign.workloads, sources)
    cells, notes = workloads.cells, workloads.notes
    tables = {name: _suite_table(name, data, document) for name, data in campaign.suites.items()}
    suites = {name: _suite(name, table, campaign, document) for name, table in tables.items()}
    gates = {
        name: resolve_gate(name, table, cells, suites, document)
        for name, table in campaign.gates.items()
    }
    efforts = {cell.reasoning_effort for cell in cells}
    efforts.update(effort for suite in suites.values() for effort in suite.reasoning_effort)
    restore = resolve_restore(campaign.restore, sources) if campaign.restore else None
    written = Arms(campaign, sources, restore, efforts != {"default"})
    for name, recipe in written.recipes.items():
        _check_fit(workloads, tables, name, recipe.model.context_tokens, document)

    hasher = hasher or Hasher()
    arms = written.resolve(hasher)
    plan = Plan.model_validate(
        {
            "schema": PLAN_VERSION,
            "rules": RULES_VERSION,
            "name": campaign.name,
            "seed": campaign.seed,
            "blocks": campaign.blocks,
            "idle_timeout_s": campaign.idle_timeout,
            "deadline_s": campaign.deadline,
            "restore": restore,
            "incumbent": written.incumbent,
            "arms": arms,
            "order": written.order(arms),
            "cells": cells,
            "inputs": {name: _digest(hasher, sources.root / name) for name in workloads.inputs},
            "suites": suites,
            "gates": gates,
            "limitations": campaign.limitations,
        }
    )
    for name, gate in gates.items() if not plan.is_scout else ():
        if reason := GATES[gate.kind].hopeless(gate, plan):
            raise document.error(("gates", name, gate.kind), f"No result could pass. {reason}")
    if plan.working_s is not None and plan.working_s <= plan.least_block_s:
        kept_s = (plan.deadline_s or 0) - plan.working_s
        raise document.error(
            ("deadline",),
            f"No block could finish: {kept_s:,.0f} s of this are kept back to restore the host"
            + (", by restore.timeout" if restore else "")
            + (
                f", and a block takes over {plan.least_block_s:,.0f} s."
                if plan.least_block_s
                else "."
            ),
        )
    notes += written.notes
    if gates and not plan.candidates:
        notes.append("No arm is a candidate, so the gates will judge nothing.")
    return Built(plan, list(sources.read.values()), list(dict.fromkeys(notes)))


def _digest(hasher: Hasher, path: Path) -> str:
    try:
        return hasher.digest(path)
    except Unpinnable as error:
        raise BadInput(str(error)) from None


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


def _check_fit(
    workloads: Workloads,
    suites: dict[str, SuiteTable],
    arm: str,
    limit: int | None,
    document: Document,
) -> None:
    needs = dict(workloads.tokens_needed)
    for name, table in suites.items():
        needs["suites", name, "context"] = SUITES[table.kind or name].tokens_needed(table)
    for key, tokens in needs.items():
        if limit is not None and tokens > limit:
            raise document.error(
                key,
                f"The prompt and its answer need {tokens:,} tokens, and the model of {arm} has "
                f"context_tokens = {limit}. That is {tokens - limit:,} too many.",
            )
