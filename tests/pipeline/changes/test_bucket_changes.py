"""Changes to a dataset in a bucket, where a move is a copy and then a delete."""

import pytest
from support.pictures import encoded, photo, photo_folder, put

import raydata
from raydata import ImageFolder, RaydataError
from raydata.cli.main import main
from raydata.core import storage
from raydata.sources.listing import FileListing
from raydata.store import lock
from raydata.store.folder import DatasetFolder


def test_update_repair_and_an_interrupted_overwrite_keep_a_bucket_whole(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.05)
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path / "cache"))
    root, folder = photo_folder(tmp_path / "in", each=3), DatasetFolder("s3://data/changed")

    def build(**options):
        options = {"size": 16, "shard_size": 2, "workers": 0, "format": "lmdb", **options}
        raydata.build(ImageFolder(root), folder.uri, **options)
        assert main(["verify", folder.uri]) == 0
        return [shard.sha256 for shard in folder.finished().shards]

    before = build()
    put(root / "dog/0002.jpg", encoded(photo(seed=5)))
    after = build(update=True)
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False]

    folder.delete("__raydata/index/part-00001.parquet")
    assert main(["verify", folder.uri, "--repair", "--workers", "0"]) == 0 and build() == after

    with pytest.raises(RaydataError, match="as it was"):
        build(overwrite=True, transform=lambda _: None)
    assert build() == after

    move = DatasetFolder.move

    def interrupted(self, old, new):
        if "/index/" in new:
            raise KeyboardInterrupt
        move(self, old, new)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DatasetFolder, "move", interrupted)
        build(overwrite=True, format="parquet", shard_size=3)
    with pytest.raises(RaydataError, match="is being committed"):
        raydata.open_dataset(folder.uri)
    build(overwrite=True, format="parquet", shard_size=3)
    assert folder.names() == [
        ".huggingface.yaml",
        "__raydata",
        "part-00000.parquet",
        "part-00001.parquet",
    ]
    assert "changes" not in folder.names("__raydata") and len(raydata.open_dataset(folder.uri)) == 6


@pytest.mark.parametrize("stalls_in", ["planning", "decoding"])
def test_a_run_that_stalled_and_lost_its_lease_writes_nothing(s3, tmp_path, monkeypatch, stalls_in):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "_DEAD_AFTER_SECONDS", 0.4)
    monkeypatch.setattr(lock._Lease, "_beat", lambda _: None)  # a stalled process has no heartbeat
    root, folder = photo_folder(tmp_path / "in", each=2), DatasetFolder(f"s3://data/{stalls_in}")
    options, won = {"size": 16, "workers": 0}, {}

    def contents():
        return {name: storage.read_bytes(folder.path(name)) for name in folder.files()}

    def stall():
        """Meanwhile another run takes the folder over, and finishes."""
        if not won:
            raydata.build(ImageFolder(root), folder.uri, shard_size=1, overwrite=True, **options)
            won.update(contents())

    class Stalling(ImageFolder):
        def scan(self, layout):
            class Late(FileListing):
                def references(self, start=0):
                    stall()
                    return super().references(start)

            return Late(**vars(super().scan(layout)))

    source = Stalling(root) if stalls_in == "planning" else ImageFolder(root)
    with pytest.raises(RaydataError, match="took over"):
        transform = {"transform": lambda sample: stall() or sample, "version": "1"}
        raydata.build(source, folder.uri, **transform, **options)
    assert contents() == won and main(["verify", folder.uri]) == 0
