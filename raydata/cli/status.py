"""`raydata status` says whether a job is alive, and how far it has come."""

import json
from typing import Any

from raydata.cli.summary import aligned, counted, duration, size
from raydata.store.folder import DatasetFolder
from raydata.store.status import Status, status


def run(folder: DatasetFolder, **values: Any) -> int:
    found = status(folder)
    print(json.dumps(found.to_json(), indent=1) if values["json"] else _lines(folder, found))
    return 0


def described(found: Status) -> str:
    """Say in a sentence what state the job is in."""
    where = f" on {found.host}" if found.host else ""
    if found.state == "running":
        text = f"running{where}" + ("" if found.host else ", with no shards in hand just now")
    elif found.state == "stalled":
        text = f"stalled{where}: no worker has reported for {duration(found.quiet_seconds or 0)}"
    elif found.state == "stopped":
        how = f"`{found.command}`" if found.command else "the same command or program"
        text = f"stopped; run {how} again to finish it"
    else:
        return found.state
    return text + ("; until it ends, readers get the dataset as it was" if found.readable else "")


def _lines(folder: DatasetFolder, found: Status) -> str:
    now, facts = found.figures, {"dataset": folder.uri, "status": described(found)}
    if now.total is not None or now.shards:
        planned = "" if now.planned_shards is None else f" of {now.planned_shards:,}"
        share = f" of {now.total:,} ({100 * now.done // now.total}%)" if now.total else ""
        facts["shards"] = f"{now.shards:,}{planned}, {now.rows:,} rows, {size(now.bytes)}"
        facts[now.unit] = f"{now.done:,}{share}"
    if now.per_second:
        facts["rate"] = f"{now.per_second:,.{1 if now.per_second >= 1 else 3}f} {now.unit} a second"
    if found.seconds_left is not None:
        facts["time left"] = f"about {duration(found.seconds_left)}"
    if now.failures:
        facts["failures"] = counted(now.failures)
    return aligned(facts)
