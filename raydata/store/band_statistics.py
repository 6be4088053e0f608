"""Each band's mean and deviation are pooled from the moments that the index has for each row."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import first_of
from raydata.columns.raster import BandMoments, Raster
from raydata.core.ledger import Entry
from raydata.media.raster.values import pooled
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.scan import scan

Layout = tuple[int, str]  # a picture's count of bands, and its type


@dataclass(frozen=True)
class BandStatistics:
    """These are of the rows with the commonest layout, which is usually all of them."""

    rows: Counter[Layout]
    mean: list[float]
    std: list[float]  # 1 for a band that never varies, so that `normalize` can divide by it

    @property
    def layout(self) -> Layout:
        return self.rows.most_common(1)[0][0]

    def to_json(self) -> dict[str, Any]:
        count, dtype = self.layout
        return {"count": count, "dtype": dtype, "mean": self.mean, "std": self.std}

    def doubts(self) -> Iterator[Entry]:
        if len(self.rows) > 1:
            kinds = [f"{n:,} with {described(layout)}" for layout, n in self.rows.most_common(4)]
            text = f"the pictures differ in their bands or their type ({', '.join(kinds)})"
            count, dtype = self.layout
            remedy = f"the filter \"bands = {count} and dtype = '{dtype}'\" reads one kind"
            yield Entry("mixed_bands", text, 0, remedy=remedy)


def described(layout: Layout) -> str:
    return f"{layout[0]:,} band{'s' * (layout[0] > 1)} of {layout[1]}"


def band_statistics(folder: DatasetFolder, manifest: Manifest) -> BandStatistics | None:
    """Return None for a dataset with no such moments."""
    columns = manifest.job.columns
    if not (name := first_of(columns, BandMoments)):
        return None
    kind = columns.get(manifest.job.spec.image or "")
    types = [kind.dtype] if isinstance(kind, Raster) else []

    def of_shard(table: pa.Table) -> dict[Layout, tuple[int, np.ndarray]]:
        dtypes = table[types[0]].to_pylist() if types else ["uint8"] * len(table)
        found = defaultdict(list)
        for moments, dtype in zip(table[name].to_numpy(), dtypes, strict=True):
            if moments is not None:
                found[len(moments) // 3, dtype].append(moments.reshape(3, -1))
        return {layout: (len(rows), pooled(np.stack(rows))) for layout, rows in found.items()}

    rows, parts = Counter[Layout](), defaultdict(list)
    for shard in scan(folder, manifest, [name, *types], of_shard):
        for layout, (count, moments) in shard.items():
            rows[layout] += count
            parts[layout].append(moments)
    if not rows:
        return None
    _, mean, variance = pooled(np.stack(parts[rows.most_common(1)[0][0]]))
    is_flat = np.sqrt(variance) <= 1e-12 * np.abs(mean)
    return BandStatistics(rows, _short(mean), _short(np.where(is_flat, 1, np.sqrt(variance))))


def _short(values: np.ndarray) -> list[float]:
    """Round to about the digits of a float32, in which `normalize` works."""
    return [float(f"{value:.7g}") for value in values]
