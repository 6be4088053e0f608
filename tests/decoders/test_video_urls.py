"""Tables of video URLs, against a local server with bad habits."""

import hashlib
import os
import socket
import time

import pytest
from support import servers
from support.checks import decoded, failures, listed, manifest, reasons
from support.films import film, number_of
from support.layouts import archive, build, run, values
from support.pictures import put

import raydata
from raydata import UrlTable
from raydata.core import storage
from raydata.core.errors import OutageError
from raydata.media.video import Video
from raydata.sources.tables.roles import END

SMALL = {"clip_len": 2, "size": 16, "allow_private": True}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("video") / "x.mp4", 100).read_bytes()


@pytest.fixture
def bodies(monkeypatch, video):
    """What the site serves for a number, in place of the video."""
    others = {}
    monkeypatch.setattr(servers, "served_photo", lambda number: others.get(number, video))
    return others


def table(tmp_path, site, header, *rows):
    return put(tmp_path / "t.csv", "".join([f"{header}\n", *(f"{site.url}/{r}\n" for r in rows)]))


@pytest.mark.parametrize("shuffle", [None, 1])
def test_the_spans_of_a_url_share_one_download_wherever_they_stand(
    tmp_path, site, bodies, video, monkeypatch, shuffle
):
    scans, real = [], Video._scan
    monkeypatch.setattr(Video, "_scan", lambda self: scans.append(1) or real(self))
    rows = [f"ok/{v},{n},0:00:0{n}.08,take {n}" for n in range(3) for v in range(4)]
    path = table(tmp_path, site, "contentUrl,Start Time,End Time,caption", *rows, "ok/0,soon,,")
    out = build(UrlTable(path, videos=True), tmp_path / "out", **SMALL, shuffle=shuffle)
    assert list(site.hits.values()) == [1] * 4 == scans
    assert values(out, "first_frame") == {f"{row:09}#0": row // 4 * 25 for row in range(12)}
    assert values(out, "caption")["000000005#0"] == "take 1"
    assert values(out, "url")["000000005#0"] == f"{site.url}/ok/1"
    assert set(values(out, "sha256").values()) == {hashlib.sha256(video).hexdigest()}
    assert failures(out)["000000012"]["reason"] == "bad_row"
    train, val = (values(out, "url", split=side, val_fraction=0.5) for side in ("train", "val"))
    assert not set(train.values()) & set(val.values())
    assert not os.listdir(storage.scratch_folder())


def test_times_are_read_as_subtitles_spreadsheets_and_pandas_write_them(tmp_path):
    wanted = {"00:01:02,500": 62.5, "1300,125": 1300.125, "1.25E+01": 12.5, "NaN": None}
    wanted |= dict.fromkeys(("1,200", "-1", "inf"), "bad_row")
    path = put(tmp_path / "t.csv", "url;end\n" + "".join(f"http://a/b;{t}\n" for t in wanted))
    rows = listed(UrlTable(path, videos=True))
    assert [row["failure_reason"] or row[END] for row in rows] == list(wanted.values())


def test_each_bad_link_fails_with_its_reason_and_leaves_no_file(tmp_path, site, bodies, video):
    bodies[1], bodies[2] = video[:-2000], bytes(200_000)
    wanted = {"status/0/404": "http_404", "html/0": "not_video", "robots/0/noai": "opted_out"}
    wanted |= {"drip/0": "timeout", "cut/0": "connection", "ok/1": "truncated"}
    wanted |= dict.fromkeys(("endless/0", "bomb/0", "ok/2"), "too_large")
    wanted |= dict.fromkeys(("gzip/0", "redirect/0//ok/0", "busy/0/0"))
    source = UrlTable(table(tmp_path, site, "url", *wanted), videos=True)
    found = reasons(decoded(source, **SMALL, max_bytes=100_000, timeout=1, retries=0))
    assert {link: found.get(f"{at:09}") for at, link in enumerate(wanted)} == wanted
    servers.wait_for(lambda: not os.listdir(storage.scratch_folder()), 5)
    site.hits.clear()
    assert set(reasons(decoded(source)).values()) == {"private_address"} and not site.hits


def test_a_playlist_makes_ffmpeg_open_no_other_file_or_url(tmp_path, site, bodies):
    secret = film(tmp_path / "secret.ts")
    segments = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\n{}\n#EXT-X-ENDLIST\n"
    for number, text in enumerate(
        form.format(target)
        for form in (segments, "ffconcat version 1.0\nfile '{}'\n")
        for target in (secret, f"{site.url}/ok/99/x.ts")
    ):
        bodies[number] = text.encode()
    links = [f"ok/{number}/x.m3u8" for number in bodies]
    results = decoded(UrlTable(table(tmp_path, site, "url", *links), videos=True), **SMALL)
    assert list(reasons(results).values()) == ["not_video"] * 4 and len(site.hits) == 4


def test_a_download_may_outlast_the_timeout_while_it_keeps_coming(
    tmp_path, site, bodies, video, monkeypatch
):
    def steadily(handler, *_):
        handler.reply(video, Content_Length=len(video) + 6 * 300_000)
        for _ in range(6):
            time.sleep(0.25)
            handler.wfile.write(bytes(300_000))

    monkeypatch.setattr(servers._Handler, "behave", steadily)
    source = UrlTable(table(tmp_path, site, "url", "ok/0"), videos=True)
    assert not reasons(decoded(source, **SMALL, timeout=1, retries=0))


def test_only_a_few_downloads_are_on_disk_at_once(tmp_path, site, bodies):
    path = table(tmp_path, site, "url", *(f"ok/{number}" for number in range(20)))
    held = []

    def count(sample):
        held.append(len(os.listdir(storage.scratch_folder())))
        return sample

    options = {"shard_size": 20, "connections": 3, "transform": count}
    build(UrlTable(path, videos=True), tmp_path / "out", **SMALL, **options)
    assert len(held) == 20 and max(held) <= 5


def test_retries_updates_and_repairs_download_only_what_they_need(
    tmp_path, site, bodies, video, capsys
):
    md5, header, out = hashlib.md5(video).hexdigest(), "url,start,caption,md5", tmp_path / "out"
    rows = ["ok/0,0,a,", "flaky/1,0,b,", f"ok/0,1,c,{md5}", "flaky/1,1,d,", f"ok/0,2,e,{'0' * 32}"]
    words = ["urls", table(tmp_path, site, header, *rows), "--videos", "--out", out]
    words += [
        "--allow-private",
        "--clip-len",
        "2",
        "--size",
        "16",
        "--retries",
        "0",
        "--hash-col",
        "md5",
    ]

    def requests(*more):
        site.hits.clear()
        run(capsys, *more)
        return dict(site.hits)

    assert requests(*words) == {"/ok/0": 1, "/flaky/1": 1}
    assert manifest(out)["failures"] == {"hash_mismatch": 1, "http_503": 2}
    assert "gives no hash: 1," in run(capsys, "inspect", out)
    site.recovered = True
    assert requests(*words, "--retry-failed") == {"/flaky/1": 1}
    table(tmp_path, site, header, rows[1], f"ok/0,1,edited,{md5}", rows[3], "ok/2,3,new,")
    assert requests(*words, "--update") == {"/ok/2": 1}
    (out / "part-00000.parquet").unlink()
    assert requests("verify", out, "--repair", "--workers", 0) == {"/ok/0": 1}
    firsts = values(out, "first_frame")
    found = {caption: firsts[key] for key, caption in values(out, "caption").items()}
    assert found == {"edited": 61, "b": 49, "d": 61, "new": 86}  # the middle of each span


def test_one_dead_host_is_a_failure_and_many_are_this_machines_fault(tmp_path, monkeypatch):
    def no_answer(*_, **__):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", no_answer)
    links = [f"http://host{number}.invalid/x.mp4\n" for number in range(3)]
    source = UrlTable(put(tmp_path / "t.txt", links[0]), videos=True)
    assert reasons(decoded(source, retries=0)) == {"000000000": "dns"}
    for many in (links, [f"http://host0.invalid/{number}.mp4\n" for number in range(32)]):
        put(tmp_path / "t.txt", "".join(many))
        with pytest.raises(OutageError):
            decoded(source, retries=0)


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--clip-len 8", "--clip-len goes with --videos"),
        ("--no-spans", "--no-spans goes with --videos"),
        ("--videos --min-size 8", "--min-size is for images"),
        ("--videos --image-col x", "--image-col is for images"),
        ("--videos --max-bytes 99000000000", "--max-bytes must be"),
    ],
)
def test_a_flag_of_the_other_kind_is_refused(tmp_path, capsys, flags, message):
    assert message in run(capsys, "urls", "t", "--out", tmp_path, *flags.split(), status=2)


def test_an_own_pipeline_decodes_urls_and_archives(local_ray, tmp_path, site, bodies, video):
    path = table(tmp_path, site, "url,start,end", "ok/0,0,0.08", "html/0,,", "ok/0,1,1.08")
    options = {"clip_len": 2, "fit": "none", "encode": "array", "allow_private": True}

    def rows(references):
        clips = references.map_batches(raydata.DecodeClips, fn_constructor_kwargs=options)
        return sorted(clips.take_all(), key=lambda row: row["key"])

    first, failed, last = rows(raydata.read_urls(path, videos=True))
    assert [number_of(row["clip"][0]) for row in (first, last)] == [0, 25]
    assert failed["failure_reason"] == "not_video" and site.hits["/ok/0"] == 1
    tar = archive(tmp_path / "x.tar", {"a.mp4": video, "a.txt": "a card", "b.mp4": video})
    assert [row["caption"] for row in rows(raydata.read_videos(tar))] == ["a card", None]
