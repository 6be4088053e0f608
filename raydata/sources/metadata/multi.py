"""With `--multi`, an input is a table's row or a tar's sample, and pictures are its companions."""

import re
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import UsageError, opt
from raydata.core.records import Member
from raydata.sources import splits
from raydata.sources.files import contents, walk
from raydata.sources.listing import (
    COMPANION,
    PICTURE_NAMES,
    PICTURES,
    carried_names,
    reference_table,
)
from raydata.sources.metadata import lookup
from raydata.sources.metadata.described import Description
from raydata.sources.metadata.inputs import Inputs, sample_key
from raydata.sources.metadata.layouts import captions, class_folders, leftovers, sidecars
from raydata.sources.metadata.layouts.hub_metadata import METADATA_FILES
from raydata.sources.metadata.layouts.lists import PATH_COLUMNS
from raydata.sources.tables import cells
from raydata.sources.tables.read import MissingColumn, Table, find_column
from raydata.sources.tables.roles import PATH

Names = list[str | None]  # of a row's pictures, perhaps with a null for each text between them
_LIST_COLUMNS = ("images", "image", "file_names", "image_paths", "image_files", "files", "paths")
_USUAL = (*_LIST_COLUMNS, *PATH_COLUMNS[: PATH_COLUMNS.index("video")])
_ADVICE = f"; name the one that holds the pictures with {opt('path_col')}"
_TEXTS = "texts"


def describe(inputs: Inputs) -> None:
    """Replace the pictures in `inputs` with the rows that they belong to."""
    tables = dict.fromkeys(inputs.options.list or (), "")
    if not tables:
        keys = sorted(key for key in inputs.others if key.rpartition("/")[2] in METADATA_FILES)
        keys = [key for key in keys if not inputs.others[key].inside]
        files = filter(None, inputs.use([*keys]))
        tables = {
            file.source: key[: key.rfind("/") + 1] for key, file in zip(keys, files, strict=True)
        }
    if tables:
        _from_tables(inputs, tables)
    else:
        _from_samples(inputs)
    if not inputs.types:  # which would have the splits or the groups
        _note_shared(inputs)


def _from_tables(inputs: Inputs, folders: dict[str, str]) -> None:
    """`folders` has, for each table, the folder in which its names begin."""
    pictures = inputs.table
    in_folders = {
        uri: splits.usual_name(folder.partition("/")[0]) for uri, folder in folders.items()
    }
    split_of = {uri: name for uri, name in in_folders.items() if name} or splits.of_files(folders)
    description = Description(inputs, split_of=split_of)
    keys: list[str] = []
    lists: list[Names] = []
    origins: list[str] = []
    for uri, (table, has_pictures) in _opened(inputs, list(folders)).items():
        rows, column = table.whole(), table.main if has_pictures else PATH
        places = pa.array(range(len(keys), len(keys) + len(rows)))
        description.add(cells.with_column(rows, column, places), uri, column, table)
        lists += map(
            cells.names_in, rows[column].to_pylist() if has_pictures else [None] * len(rows)
        )
        keys += _keys(rows, folders[uri] + walk.stem(_name(uri)))
        origins += [uri] * len(rows)
    pairs = zip(lists, origins, strict=True)
    wanted = [[folders[uri] + name] for names, uri in pairs for name in names if name]
    found = lookup.find(pictures, wanted)[0]
    if wanted and found["size"].null_count == len(found):
        raise UsageError(
            f"No file named in {description.where} was found in the sources; the first is "
            f"{wanted[0][0]!r}."
        )
    inputs.passed_over["not in the list"] += len(lookup.without(pictures, found))
    rows = pa.concat_tables(description.rows())
    inputs.table = _references(keys, lists, found, origins).take(rows[PATH].cast(pa.int64()))
    description.apply(rows)


def _opened(inputs: Inputs, uris: list[str]) -> dict[str, tuple[Table, bool]]:
    """Open each table, and say whether it names pictures. At least one must."""
    named, tables, errors = inputs.options.path_col, {}, []
    for uri in uris:
        try:
            table = Table(uri, [named] if named else _USUAL, None, _ADVICE, whole=True, multi=True)
            tables[uri] = table, True
            inputs.interpretation.setdefault("pictures", f"the column {table.main} of {_name(uri)}")
        except MissingColumn as error:
            errors.append(error)
            if len(errors) == len(uris) or not error.schema.names:
                raise
            tables[uri] = Table(uri, error.schema.names, whole=True, multi=True), False
            inputs.ledger.add(
                "no_pictures", f"{uri} has no column of pictures, so its rows are text"
            )
    return tables


def _name(uri: str) -> str:
    return uri.rpartition("/")[2]


def _keys(rows: pa.Table, table: str) -> list[str]:
    """A row's key is its id, or else its place in its table."""
    name = find_column(rows.column_names, ["key", "id"])
    ids = map(cells.cell_text, rows[name].to_pylist()) if name else [None] * len(rows)
    return [own or f"{table}/{at:07d}" for at, own in enumerate(ids)]


def _references(
    keys: Sequence[str], lists: list[Names], pictures: pa.Table, origins: Sequence[str]
) -> pa.Table:
    """Make a reference of each row. `pictures` has those of all the rows, end to end, and a row
    with none has its origin as its file."""
    ends, rows = [0], []
    sources, sizes, reasons, messages = (
        pictures[name].to_pylist()
        for name in ("source", "size", "failure_reason", "failure_message")
    )
    for names, origin in zip(lists, origins, strict=True):
        present = list(filter(None, names))
        own = range(ends[-1], ends[-1] + len(present))
        ends.append(own.stop)
        bad = next((at for at in own if reasons[at]), None)
        failure: tuple[str | None, ...] = None, None
        if bad is not None:
            failure = reasons[bad], f"{present[bad - own.start]}: {messages[bad]}"
        size = sum(sizes[at] or 0 for at in own) if own and bad is None else None
        rows.append((sources[own.start] if own else origin, size, *failure))
    files = pictures.select(COMPANION.names).combine_chunks().to_struct_array()
    files = files.chunk(0) if len(files) else pa.array([], COMPANION)
    names_of_cells = "source", "size", "failure_reason", "failure_message"
    return reference_table(
        {
            "key": keys,
            **dict(zip(names_of_cells, zip(*rows, strict=True), strict=True)),
            PICTURES: pa.ListArray.from_arrays(pa.array(ends, pa.int32()), files),
            PICTURE_NAMES: pa.array(lists, pa.list_(pa.string())),
        }
    )


def _from_samples(inputs: Inputs) -> None:
    """A sample is the files whose names are the same up to their first dot, as in WebDataset."""
    class_folders.read(inputs)
    pictures = inputs.table
    files = {
        row["key"]: walk.ListedFile(row["key"], *(row[name] for name in COMPANION.names))
        for row in pictures.select(["key", *COMPANION.names]).to_pylist()
    }
    place_of, samples = {key: at for at, key in enumerate(files)}, defaultdict(list)
    with_pictures = {key.rpartition("/")[0] for key in files}
    texts = {}
    for key, file in inputs.others.items():
        is_member = file.is_in_tar or key.rpartition("/")[0] in with_pictures
        if is_member and walk.suffix(key) == ".txt" and walk.stem(key) != sample_key(key):
            texts[key] = file
        elif file.is_in_tar and walk.stem(key) == sample_key(key):  # perhaps a sample of text alone
            files[key] = file
    files |= texts
    for key in files:
        samples[sample_key(key)].append(key)
    keys = sorted(samples)
    ordered = {
        sample: _in_order(
            sample, [k for k in samples[sample] if k in place_of or k in texts], files
        )
        for sample in keys
    }
    lists: list[Names] = [[k if k in place_of else None for k in ordered[key]] for key in keys]
    places = [place_of[name] for names in lists for name in names if name]
    origins = [files[samples[key][0]].source for key in keys]
    inputs.table = _references(keys, lists, pictures.take(places), origins)
    # A sample of text alone has the folders of one beside it.
    beside = {key.rpartition("/")[0]: at for key, at in place_of.items()}
    neighbours = pa.array([beside.get(key.rpartition("/")[0]) for key in keys], pa.int64())
    for name in ("class_name", *inputs.types):
        inputs.set(name, pictures[name].take(neighbours))
    inputs.interpretation["pictures"] = "the files of each sample, whose key ends at the first dot"
    captions.read(inputs)
    sidecars.read(inputs)
    _follow_listed_order(inputs)
    if texts:
        _add_texts(inputs, ordered, texts)
    leftovers.read(inputs)


def _in_order(sample: str, keys: list[str], files: dict[str, walk.ListedFile]) -> list[str]:
    """Order a sample's members by their numbers. Without those, texts stay where the archive has
    them, and views go by name, so that every sample has them in one order."""

    def place(key: str) -> int:
        return int(Member.parse(inside).position) if (inside := files[key].inside) else 0

    keys = sorted(keys, key=walk.natural_order)
    numbers = {key: re.findall("[0-9]+", walk.stem(key)[len(sample) :]) for key in keys}
    if any(walk.suffix(key) == ".txt" for key in keys):
        keys.sort(key=place)
        if all(numbers.values()):
            keys.sort(key=lambda key: list(map(int, numbers[key])))
    return keys


def _follow_listed_order(inputs: Inputs) -> None:
    """Where a sample's JSON lists all its pictures, that order counts."""
    if not (column := find_column(inputs.table.column_names, ["images"])):
        return
    lists, files = (inputs.table[name].to_pylist() for name in (PICTURE_NAMES, PICTURES))
    for at, cell in enumerate(inputs.table[column].to_pylist()):
        own = dict(zip(filter(None, lists[at]), files[at], strict=True))
        base = inputs.table["key"][at].as_py()
        spelt = {s: k for k in own for s in (k, k.rpartition("/")[2], k[len(base) + 1 :])}
        names = [name and spelt.get(name, "") for name in cells.names_in(cell)]
        if None not in lists[at] and set(names) - {None} == own.keys():
            lists[at], files[at] = names, [own[name] for name in names if name]
    inputs.set(PICTURE_NAMES, pa.array(lists, pa.list_(pa.string())))
    inputs.set(PICTURES, pa.array(files, pa.list_(COMPANION)))


def _add_texts(
    inputs: Inputs, ordered: dict[str, list[str]], texts: dict[str, walk.ListedFile]
) -> None:
    """Give each sample its texts, with a null where a picture stands."""
    inputs.use([*texts])
    read = dict(zip(texts, contents.read_all(list(texts.values())), strict=True))
    lists: list[list[str | None] | None] = []
    faults: list[str | None] = []
    for sample in inputs.keys:
        own: list[str | None] = []
        fault = None
        for key in ordered.get(sample, ()):
            try:
                own.append(contents.text_of(read[key]) if key in read else None)
            except ValueError as error:
                fault = f"{key} cannot be read ({error})"
        lists.append(own)
        faults.append(fault)
    name = carried_names([_TEXTS], inputs.table.column_names)[_TEXTS]
    inputs.set(name, pa.array(lists, pa.list_(pa.string())))
    inputs.fail("bad_caption", faults)


def _note_shared(inputs: Inputs) -> None:
    """A hashed split keeps the rows with one first picture together, and no others."""
    lists = inputs.table[PICTURE_NAMES].filter(
        pc.list_value_length(inputs.table[PICTURES]).cast(pa.bool_())
    )
    first_of: dict[str, str] = {}
    shared: set[str] = set()
    for names in lists.to_pylist():
        first, *others = filter(None, names)
        shared.update(n for n in (first, *others) if first_of.setdefault(n, first) != first)
    if shared:
        text = "pictures in several rows, which a hashed split may put on both of its sides"
        remedy = "--group-col keeps rows together"
        inputs.ledger.add("pictures_shared", text, shared, remedy=remedy)
