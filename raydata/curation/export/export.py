"""`export` writes a dataset's rows as ordinary files.

It begins only in an empty folder, and never replaces a file. Each file appears whole, and names
follow from the rows alone, so the same call after a kill writes just those that are missing.
"""

import hashlib
import json
import logging
import os
from typing import Any

from raydata.columns import Clip, Image, first_of
from raydata.columns.images import Images
from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError
from raydata.core.ledger import escaped
from raydata.core.records import Row
from raydata.curation.export.options import RowFilter
from raydata.curation.export.writer import FileWriter
from raydata.store.folder import TEMP, DatasetFolder
from raydata.store.lock import locked
from raydata.store.matches import Matches

_STATE = ".raydata"  # a hidden folder in the output, with the lock and the record
_RECORD = "export.json"
_LITTER = (".DS_Store", "lost+found")


def _export(path: storage.PathLike, out: storage.PathLike, **options: Any) -> dict[str, Any]:
    result = run_export(path, out, RowFilter.pick(options))
    for warning in result["warnings"]:
        logging.getLogger("raydata").warning("%s: %s.", out, escaped(warning))
    return result


def run_export(path: storage.PathLike, out: storage.PathLike, rows: RowFilter) -> dict[str, Any]:
    folder, target = DatasetFolder.at(path), storage.locate(out)
    matches = Matches(folder, folder.finished(), rows.where)
    if not first_of(matches.manifest.job.columns, Image, Clip, Images):
        raise UsageError(f"{folder.uri} has no images or clips to export.")
    if f"{_real(target)}/".startswith(f"{_real(folder.uri)}/"):
        raise UsageError(f"{target} is inside the dataset; choose a folder outside it.")
    state = DatasetFolder(f"{target}/{_STATE}")
    files = storage.Folder(target, f"{_STATE}/{TEMP}")
    facts = json.dumps(matches.manifest.to_json(), sort_keys=True).encode()
    request = {"dataset": hashlib.sha256(facts).hexdigest(), "where": matches.text}
    _earlier_record(files, state, request)  # before the lock leaves a trace in someone's folder
    with locked(state) as check_lock:
        record = _earlier_record(files, state, request)
        if record and "counts" in record:
            return {"warnings": [], **record["counts"], "already": True}
        state.write_json(_RECORD, request)
        counts = FileWriter(matches, files, resumed=bool(record)).run(check_lock)
        state.write_json(_RECORD, {**request, "counts": counts})
    return {**counts, "already": False}


@implemented_by(_export)
def export(
    path: storage.PathLike, out: storage.PathLike, *, where: str | None = None
) -> dict[str, Any]:
    """Write a dataset's pictures and captions as files, and its other columns as a table.

    Args:
        path: A finished dataset, local or in a bucket.
        out: A new or empty folder, or the one of this same export, which is then finished.
        where: A condition such as `"label = 'cat'"`, to export only the rows that match.

    Returns the counts of `rows` exported, of rows `left_out` by `where`, and of rows `renamed`
    because another had their file's name; whether it was `already` complete; and the
    `warnings`, which are also logged.
    """


def _real(uri: str) -> str:
    return uri if storage.is_remote(uri) else os.path.realpath(uri)


def _earlier_record(out: storage.Folder, state: DatasetFolder, request: Row) -> Row | None:
    """Return the record of this same export, if it has begun. Refuse any other content."""
    advice = "choose a new or empty folder."
    if out.remote:
        storage.check_bucket(out.uri)
    if storage.info(out.uri).is_file:
        raise UsageError(f"{out.uri} is a file; {advice}")
    try:
        record = state.read_json(_RECORD)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        if names := [name for name in out.names() if name not in (_STATE, *_LITTER)]:
            raise UsageError(f"{out.uri} is not empty (it holds {names[0]}); {advice}")
        return None
    if record.get("dataset") != request["dataset"]:
        raise UsageError(f"{out.uri} holds an export of another or an earlier dataset; {advice}")
    if (where := record.get("where")) != request["where"]:
        raise UsageError(f"{out.uri} holds an export of {where or 'every row':.200}; {advice}")
    return record
