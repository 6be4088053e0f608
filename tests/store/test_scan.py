"""A scan gives the index shard by shard, in order."""

import pyarrow as pa
from support.datasets import dataset_of

from raydata.columns import Key, Value
from raydata.store.scan import read_columns, scan


def test_a_scan_gives_the_chosen_columns_in_order_and_reads_only_a_little_ahead(tmp_path):
    rows = [{"key": str(n), "n": n} for n in range(20)]
    folder = dataset_of(tmp_path, {"key": Key(), "n": Value(pa.int8())}, rows, shard_size=2)
    table = read_columns(folder, folder.finished(), ["n", "n"])
    assert table["n"].to_pylist() == list(range(20)) and "key" not in table.column_names
    seen = []
    next(scan(folder, folder.finished(), ["n"], seen.append))
    assert len(seen) <= 3
