"""The summary describes a dataset in a few lines."""

from collections.abc import Iterable, Mapping
from typing import Any

from raydata.core.ledger import escaped
from raydata.store.band_statistics import described
from raydata.store.census import Census


def counted(counts: Mapping[str, int]) -> str:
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
    summary: Mapping[str, Any], where: str, census: Census, full: bool = False, **news: str
) -> str:
    """Return the lines. `news` are further facts, such as what an --update has just changed."""
    inputs, written, failed = (summary[name] for name in ("inputs", "written", "failed"))
    left = "" if summary["complete"] else f" + {inputs - written - failed:,} to do"
    planned = "" if summary["complete"] else f" of {summary['planned_shards']:,}"
    facts = {
        "dataset": where + ("" if summary["complete"] else " (unfinished)"),
        "inputs": f"{inputs:,} = {written:,} written + {failed:,} failed{left}",
        "shards": f"{summary['shards']:,}{planned} {summary['format']}, {summary['rows']:,} rows, "
        f"{summary['bytes'] / 1e6:,.1f} MB",
    }
    facts |= {name: text for name, text in news.items() if text}
    facts |= layout_facts(summary, census, full)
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
        facts["built by"] = "; then ".join(map(_builder, summary["built_by"] or [{}]))
    if failed:
        facts["failures"] = f"{counted(summary['failures'])} (all in __raydata/failures/)"
    return aligned(facts, summary["warnings"])


def _builder(versions: Mapping[str, str]) -> str:
    named = ", ".join(f"{name} {version}" for name, version in versions.items())
    return named or "a raydata before 0.2"


def layout_facts(summary: Mapping[str, Any], census: Census, full: bool) -> dict[str, str]:
    """Return how the sources were read: their splits, their classes and their other files."""
    facts = dict(summary["understood"])
    if census.splits:
        sizes = {name or "in none": count for name, count in census.splits.items()}
        origin = facts.get("splits")
        facts["splits"] = counted(sizes) + (f", from {origin}" if origin else "")
    if classes := summary["classes"]:
        facts["classes"] = f"{len(classes):,}: {_listed(classes, 20 if full else 5)}"
    if census.classes:
        facts["examples"] = _examples(census, 20 if full else 6)
    if others := summary["passed_over"]:
        facts["passed over"] = f"{sum(others.values()):,} other files: {counted(others)}"
    return facts


def aligned(facts: Mapping[str, str], warnings: Iterable[str] = ()) -> str:
    shown = [*facts.items(), *(("warning", text) for text in warnings)]
    return "\n".join(f"{name:<12}{escaped(text)}" for name, text in shown)


def failure_lines(examples: Mapping[str, list[dict[str, Any]]]) -> list[str]:
    """Return one failure for each reason, since its message often says what to do."""
    found = list(examples.items())[:12]
    return [escaped(f"  {reason}, such as {f['key']}: {f['message']}") for reason, (f,) in found]


def size(count: float) -> str:
    unit, scale = ("TB", 1e12) if count >= 1e12 else ("GB", 1e9) if count >= 1e9 else ("MB", 1e6)
    return f"{count / scale:,.1f} {unit}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
