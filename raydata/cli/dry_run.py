"""This module prints what a dry run found."""

from raydata.cli.summary import aligned, counted, duration, failure_lines, layout_facts, size
from raydata.pipeline.dry_run.forecast import Forecast

_ACTIONS = {
    "build": "build",
    "resume": "finish",
    "change": "change",
    "replace": "replace",
    "nothing": "find nothing to do in",
}


def lines(found: Forecast, where: str) -> str:
    summary, job = found.to_json(), found.job
    sample, estimate = summary["sample"], summary["estimate"]
    facts = {
        "dry run": f"nothing was written; the command would {_ACTIONS[found.action]} {where}",
        "inputs": f"{job.inputs:,} in {job.shard_count:,} {job.spec.format} shards",
    }
    if found.changes:
        facts["changes"] = str(found.changes)
    facts |= layout_facts(summary, found.census, full=True)
    warnings = summary["warnings"]
    if sample:
        facts["sample"] = (
            f"{sample['inputs']:,} of the {found.to_build:,} inputs to build = "
            f"{sample['written']:,} written + {sample['failed']:,} failed"
        )
        facts["size"] = f"about {size(estimate['bytes'])} in {estimate['rows']:,} rows"
        hours = estimate["core_hours"]
        about = f"about {hours:,.{1 if hours >= 10 else 2}f}" if hours >= 0.01 else "under 0.01"
        facts["work"] = f"{about} core-hours"
        facts["work"] += f", or {duration(max(1, hours * 3600))} on one core" if hours < 1 else ""
        if sample["failed"]:
            share = f"{estimate['failed_share']:.1%}"
            facts["failures"] = f"about {share}: {counted(estimate['failures'])}"
        warnings = warnings + [f"in the sample, {text}" for text in sample["warnings"]]
    return "\n".join([aligned(facts, warnings), *failure_lines(found.failure_examples)])
