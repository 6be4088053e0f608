"""This module gathers a dataset's facts and pictures, and fills the template."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import jinja2
import pyarrow as pa

from raydata.columns import first_of
from raydata.columns.raster import Raster
from raydata.columns.roles import DuplicateOf
from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.report import facts
from raydata.report.duplicates import Duplicates, MarkedDuplicates
from raydata.report.histograms import Histogram, number, numeric_columns
from raydata.store.census import census
from raydata.store.folder import DatasetFolder
from raydata.store.matches import Matches
from raydata.store.reader import ROW, SHARD, BlobReader, Place, read_index
from raydata.training.dataset.row_preview import (
    CACHED_SHARDS,
    RowPreview,
    RowPreviewer,
    are_strips,
    spread,
)

_SHEET = 48
_EXAMPLES = 5
_ILLUSTRATED = 40  # histograms


class _Survey:
    """A survey holds what two passes over the index find. Only a few shards' rows are in memory at
    a time."""

    def __init__(self, matches: Matches, sheet_shards: int | None) -> None:
        job = matches.manifest.job
        self.splits = facts.Splits(matches.folder, matches.manifest)
        self.classes, self.sizes = facts.Classes(job), facts.Sizes(job)
        self.histograms = [Histogram(name, matches.count) for name in numeric_columns(job)]
        self.exact = Duplicates()
        self.marked = MarkedDuplicates(job.columns) if first_of(job.columns, DuplicateOf) else None
        self._duplicates = [self.exact, *filter(None, [self.marked])]
        self.sheet: list[Place] = []
        again = [h.name for h in self.histograms] + [n for d in self._duplicates for n in d.columns]
        once = [*self.splits.columns, *self.classes.columns, *self.sizes.columns]
        sizes = list(map(self._first_look, matches.tables([*again, *once])))
        places, start = spread(sum(sizes[:sheet_shards]), _SHEET), 0
        for table in matches.tables(again):
            own = places[(places >= start) & (places < start + len(table))] - start
            self.sheet += map(Place.of, table.select([SHARD, ROW]).take(own).to_pylist())
            start += len(table)
            for histogram in self.histograms:
                histogram.count(table)
            for duplicates in self._duplicates:
                duplicates.collect(table)

    def _first_look(self, table: pa.Table) -> int:
        splits = self.splits.survey(table)
        self.classes.survey(table, splits)
        self.sizes.survey(table)
        for histogram in self.histograms:
            histogram.survey(table)
        for duplicates in self._duplicates:
            duplicates.survey(table, splits)
        return len(table)

    def places(self) -> Iterator[Place]:
        """Yield the place of every row that the page shows."""
        yield from self.sheet
        for histogram in [each for each in self.histograms if each.varies][:_ILLUSTRATED]:
            yield from (place for _, place in histogram.lowest + histogram.highest)
        for duplicates in self._duplicates:
            for group in duplicates.groups.values():
                yield from filter(None, [group.kept, *group.others])
        yield from (place for place, *_ in (self.marked.foreign_examples if self.marked else ()))


def _cards(
    matches: Matches, reader: BlobReader, places: Iterable[Place]
) -> dict[Place, RowPreview]:
    maker, cards = RowPreviewer(reader, matches.manifest.job.classes), {}
    for shard, own in itertools.groupby(sorted(set(places)), lambda place: place.shard):
        index = read_index(matches.folder, matches.manifest, shard)
        for row in index.take([place.row for place in own]).to_pylist():
            cards[Place.of(row)] = maker.of(row)
    return cards


def write_report(
    folder: DatasetFolder,
    out: storage.PathLike,
    where: str | None = None,
    notes: Sequence[str] = (),
) -> str:
    target = storage.locate(out)
    if not target.lower().endswith((".html", ".htm")):
        raise UsageError(f"The report is one HTML page: name an .html file, not {target}.")
    manifest = folder.finished()
    matches = Matches(folder, manifest, where)
    reader = BlobReader(folder, manifest.job.spec, manifest.shards)
    survey = _Survey(matches, CACHED_SHARDS if reader.cached else None)
    # Autoescaping keeps captions and file names text.
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("raydata.report", ""), autoescape=True
    )
    templates.filters |= {"number": number, "counted": "{:,}".format}
    page = templates.get_template("page.html").render(
        name=storage.printable(folder.uri.rpartition("/")[2]),
        summary=census(folder, manifest).summary(manifest),
        notes=list(notes),
        matches=matches,
        survey=survey,
        classes=survey.classes.rows(list(survey.splits.largest().values())),
        cards=_cards(matches, reader, survey.places()),
        strips=are_strips(manifest.job.columns),
        stretched=first_of(manifest.job.columns, Raster) is not None,
        seconds=facts.time_bars(folder),
        failures=folder.failure_examples(manifest, _EXAMPLES),
    )
    parent, _, name = target.rpartition("/")
    storage.Folder(parent or "/").write(name, page.encode())
    return target
