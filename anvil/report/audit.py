"""What `anvil verify` found, and what it did and did not prove."""

from rich.console import Console

from anvil.decide import wording
from anvil.evidence.audit import Audit
from anvil.report.console import plain
from anvil.report.terminal import listing

_MOST_PROBLEMS = 40


def print_audit(console: Console, audit: Audit) -> None:
    if audit.unfinished:
        line = f"NOT VERIFIED: {audit.folder} has no seal and no SHA256SUMS. Its run is unfinished."
        console.print(plain(line, "bold red"), soft_wrap=True)
        return
    if not audit.ok:
        title = f"NOT VERIFIED: {audit.folder} has {wording.count(len(audit.problems), 'fault')}"
        console.print(plain(title, "bold red"), soft_wrap=True)
        for problem in audit.problems[:_MOST_PROBLEMS]:
            console.print(plain(f"  - {problem}"), soft_wrap=True)
        if len(audit.problems) > _MOST_PROBLEMS:
            console.print(plain("  - and more, which --json lists"))
        console.print(plain("Rely on nothing in it as it stands. Get an untouched copy."))
        return
    console.print(plain(f"Verified {audit.folder}", "bold green"), soft_wrap=True)
    rows = [
        ("plan", audit.plan_sha256 or ""),
        ("SHA256SUMS", audit.sums_sha256 or ""),
        ("files", f"All {len(audit.matched)} match their hashes, and every chain holds."),
    ]
    if summary := audit.summary:
        requests = sum(row.attempted for row in summary.cell_rows)
        cases = sum(row.attempted or 0 for row in summary.native_quality)
        decision = summary.decision
        rows += [
            (
                "recomputed",
                f"{wording.count(requests, 'request')} and {wording.count(cases, 'case')} give "
                "every figure, gate and finding in summary.json.",
            ),
            (
                "verdict",
                " ".join(filter(None, [decision.verdict, decision.winner]))
                + (" (simulated)" if summary.simulated else ""),
            ),
        ]
    else:
        rows.append(("recomputed", "Nothing (--pins-only): the verdict was not checked."))
    rows += [("warning", warning) for warning in audit.warnings]
    unproved = (
        "That the records are honest, or when they were made. Rewritten records show only "
        "against a SHA256SUMS digest that was kept elsewhere."
    )
    listing(console, [*rows, ("not proved", unproved)])
