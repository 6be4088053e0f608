"""Inputs and outputs on a real S3 server."""

import json

import pytest
import torch
from support.checks import checksums, decoded, listed, reasons
from support.films import film
from support.pictures import encoded, photo, put
from support.servers import Proxy, free_ports

import raydata
from raydata import ImageFolder
from raydata.cli.main import main
from raydata.core import storage
from raydata.store import lock
from raydata.store.folder import DatasetFolder
from raydata.store.formats import FORMATS

AS_BUILT = {"size": 48, "fit": "shortest", "shard_size": 20}


@pytest.fixture(autouse=True)
def quick_lease(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_DEAD_AFTER_SECONDS", 1)


@pytest.fixture(scope="module")
def bucket_photos(s3, photos):
    return s3.upload(photos, "data/my photos+1")


def remote_checksums(uri):
    return [(s.file, s.sha256, s.failures) for s in DatasetFolder(uri).finished().shards]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_goes_from_s3_to_s3_to_training(
    bucket_photos, shards, tmp_path, monkeypatch, format
):
    out = f"s3://data/out {format}+%20"
    options = {**AS_BUILT, "format": format, "encode": "jpeg", "workers": 0}
    summary = raydata.build(ImageFolder(bucket_photos), out, **options)
    assert summary["failures"] == {"empty": 1, "not_image": 1} and main(["verify", out]) == 0
    assert raydata.build(ImageFolder(bucket_photos), out, **options) == summary
    assert not {"tmp", "lock"} & set(DatasetFolder(out).names("__raydata"))
    capacity = summary["bytes"] * 0.6
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RAYDATA_CACHE_GB", str(capacity / 1e9))
    wanted = {sample["key"]: sample["image"] for sample in raydata.open_dataset(shards)}
    dataset = raydata.open_dataset(out)
    dataset[0]  # the parent's connection must not trouble forked workers
    sampler = raydata.EpochSampler(dataset, 8)
    for batch in torch.utils.data.DataLoader(dataset, batch_sampler=sampler, num_workers=2):
        assert all(
            torch.equal(i, wanted.pop(k)) for k, i in zip(batch["key"], batch["image"], strict=True)
        )
    assert not wanted
    cached = sum(path.stat().st_size for path in tmp_path.glob("*.shard"))
    assert 0 < cached <= capacity


def test_long_listings_and_odd_keys(s3, tmp_path):
    names = [f"a b+c/{n:04d} é+%41?#.jpg" for n in range(1050)]
    data = encoded(photo(8, 8))
    for name in names:
        put(tmp_path / name, data)
    uri = s3.upload(tmp_path, "data/long")
    assert [row["key"] for row in listed(ImageFolder(uri))] == names
    assert len(listed(ImageFolder(f"{uri}/*/104*"))) == 10
    assert all(
        rows[0]["image"] == data
        for rows in decoded(ImageFolder(uri), limit=20, encode="keep").values()
    )


def test_videos_tables_and_archives_are_read_from_s3(s3, site, tmp_path):
    import shutil

    film(tmp_path / "videos/a/x.mp4")
    put(tmp_path / "t.csv", f"url\n{site.url}/ok/1\n")
    shutil.make_archive(tmp_path / "a", "zip", put(tmp_path / "p/a/1.png", photo()).parents[1])
    uri = s3.upload(tmp_path, "data/mixed")
    for source, name, options in (
        (raydata.VideoFolder, "videos", {}),
        (raydata.UrlTable, "t.csv", {"allow_private": True}),
        (ImageFolder, "a.zip", {}),
    ):
        remote = decoded(source(f"{uri}/{name}"), **options)
        assert remote == decoded(source(tmp_path / name), **options) and not reasons(remote)


@pytest.mark.parametrize(
    "source, out, env, why",
    [
        ("s3://absent/photos", None, {}, "bucket absent does not exist"),
        (None, "s3://absent/out", {}, "bucket absent does not exist"),
        ("s3://data/nothing", None, {}, "does not exist"),
        (
            "s3://data/my photos+1",
            None,
            {"AWS_SECRET_ACCESS_KEY": "wrong"},
            "check the credentials",
        ),
        (None, "s3://data/my photos+1", {}, "not a raydata dataset"),
    ],
)
def test_mistakes_get_one_sentence(
    bucket_photos, photos, tmp_path, monkeypatch, capsys, source, out, env, why
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    status = main(["images", source or str(photos), "--out", out or str(tmp_path / "out")])
    said = capsys.readouterr().err
    assert status == 2 and why in said and said.count("\n") == 1


def test_a_live_lease_refuses_a_rival_and_a_dead_one_does_not(s3):
    folder = DatasetFolder("s3://data/leased")
    with lock.locked(folder):
        held = storage.read_bytes(folder.path("__raydata/lock"))
        with pytest.raises(raydata.RaydataError, match="Another raydata run"), lock.locked(folder):
            pass
    folder.write("__raydata/lock", held)  # as a killed run leaves it
    with lock.locked(folder):
        assert folder.read_json("__raydata/lock")["run"] != json.loads(held)["run"]


def test_a_server_that_stays_away_stops_the_run_and_fails_no_input(
    s3, bucket_photos, shards, capsys, monkeypatch
):
    proxy, folder = Proxy(s3.ports[6]), DatasetFolder("s3://data/outage")
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    monkeypatch.setenv("RAYDATA_STORE_RETRY_SECONDS", "0.3")
    words = ["images", bucket_photos, "--out", folder.uri, "--workers", "0"]
    words += ["--size", "48", "--fit", "shortest", "--shard-size", "20"]

    def pull_the_plug(request, *answer):
        if request.method == "PUT" and "/receipts/" in request.path:
            (proxy.target,) = free_ports()
        return answer

    proxy.rewrite = pull_the_plug
    assert main(words) == 1
    said = capsys.readouterr().err
    assert "s3://data still does not answer" in said and "again to resume" in said
    proxy.reset()
    proxy.target = s3.ports[6]
    assert main(words) == 0 and "were there already" in capsys.readouterr().out
    assert remote_checksums(folder.uri) == checksums(shards)
    proxy.stop()
