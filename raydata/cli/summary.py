"""The summary describes a dataset in a few lines."""

from collections.abc import Mapping
from typing import Any

from raydata.core.ledger import escaped
from raydata.store.band_statistics import described
from raydata.store.census import Census


def _counted(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return _listed([f"{count:,} {name}" for name, count in ranked], 12)


def _listed(items: list[str], most: int) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def _examples(census: Census, most: int) -> str:
    """List the classes by size, or of many classes, the largest and the smallest."""
    ranked = sorted(census.classes.items(), key=lambda item: -item[1])
    texts = [f"{count:,} of {name}" for name, count in ranked]
    if len(texts) > most:
        texts[most // 2 : -(most // 2)] = ["..."]
    return ", ".join(texts + [f"{census.unlabelled:,} with no label"] * bool(census.unlabelled))


def lines(
    summary: Mapping[str, Any], where: str, census: Census, full: bool = False, changed: str = ""
) -> str:
    """Return the lines. `changed` counts what an --append or an --update has just done."""
    inputs, written, failed = (summary[name] for name in ("inputs", "written", "failed"))
    left = "" if summary["complete"] else f" + {inputs - written - failed:,} to do"
    planned = "" if summary["complete"] else f" of {summary['planned_shards']:,}"
    facts = {
        "dataset": where + ("" if summary["complete"] else " (unfinished)"),
        "inputs": f"{inputs:,} = {written:,} written + {failed:,} failed{left}",
        "shards": f"{summary['shards']:,}{planned} {summary['format']}, {summary['rows']:,} rows, "
        f"{summary['bytes'] / 1e6:,.1f} MB",
    }
    if changed:
        facts["changed"] = changed
    facts |= summary["understood"]
    if census.splits:
        sizes = {name or "in none": count for name, count in census.splits.items()}
        origin = facts.get("splits")
        facts["splits"] = _counted(sizes) + (f", from {origin}" if origin else "")
    if classes := summary["classes"]:
        facts["classes"] = f"{len(classes):,}: {_listed(classes, 20 if full else 5)}"
    if census.classes:
        facts["examples"] = _examples(census, 20 if full else 6)
    if others := summary["passed_over"]:
        facts["passed over"] = f"{sum(others.values()):,} other files: {_counted(others)}"
    if bands := census.bands:
        facts["bands"] = described(bands.layout)
        if chosen := summary["options"].get("bands"):
            facts["bands"] += f": {_listed(list(map(str, chosen)), 20)}, counted from 0"
        if full:
            facts["normalize"] = f"({bands.mean}, {bands.std})"
    if full:
        facts["columns"] = ", ".join(
            f"{name} ({kind})" for name, kind in summary["columns"].items()
        )
    if failed:
        facts["failures"] = f"{_counted(summary['failures'])} (all in __raydata/failures/)"
    shown = [*facts.items(), *(("warning", text) for text in summary["warnings"])]
    return "\n".join(f"{name:<12}{escaped(text)}" for name, text in shown)
