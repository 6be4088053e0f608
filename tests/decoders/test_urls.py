"""Downloads from a real server on loopback, and T5 embeddings. No other address is contacted."""

import contextlib
import gc
import hashlib
import json
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from urllib.parse import quote

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from support.checks import decoded, failures, reasons
from support.pictures import encoded, photo, put
from support.servers import Site, certificate, free_ports, served_photo, wait_for

import raydata
from raydata import UrlTable
from raydata.cli.main import main
from raydata.core.errors import BadInput, OutageError
from raydata.core.options import Download
from raydata.media import privacy
from raydata.web import addresses, locations
from raydata.web.download import Downloader
from raydata.web.robots import opt_out


def fetch(*urls, **options):
    settings = Download(**{"allow_private": True, "retries": 0, **options})
    with contextlib.closing(Downloader(settings)) as downloader:
        results = [future.result() for future in [downloader.submit(url) for url in urls]]
    return [result.reason if isinstance(result, BadInput) else result for result in results]


def table(tmp_path, urls, **columns):
    rows = [{"url": url, **{k: v[n] for k, v in columns.items()}} for n, url in enumerate(urls)]
    return put(tmp_path / "table.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.fixture
def resolver(monkeypatch):
    """No test may ask a real DNS server, so these names get the system's two kinds of error."""
    real = socket.getaddrinfo

    def getaddrinfo(host, *arguments, **more):
        if host.endswith(".test"):
            raise socket.gaierror(socket.EAI_AGAIN if "down" in host else socket.EAI_NONAME, "no")
        return real(host, *arguments, **more)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


def test_redirects_compression_and_odd_urls_arrive_whole(site):
    paths = ["ok/1", "gzip/1", "redirect/1/%2Fok%2F1", "ok/1/é ü.jpg", "ok/1/a%2Fb?sig=x%3D+y#top"]
    assert (
        fetch(*(f"{site.url}/{path}" for path in paths), user_agent="me/1") == [served_photo(1)] * 5
    )
    assert {"/ok/1/%C3%A9%20%C3%BC.jpg", "/ok/1/a%2Fb?sig=x%3D+y"} <= set(site.hits)
    assert site.agent == "me/1"


@pytest.mark.parametrize(
    "location, wanted",
    [  # as the WHATWG URL standard resolves them against /my%20pics//a%2Fb/c?x=%20
        ("b.jpg", "http://h/my%20pics//a%2Fb/b.jpg"),
        ("../b c.jpg?q=a b", "http://h/my%20pics//b%20c.jpg?q=a%20b"),
        ("?y=%3D", "http://h/my%20pics//a%2Fb/c?y=%3D"),
        ("#top", "http://h/my%20pics//a%2Fb/c?x=%20"),
        ("/../a/./b/%2e%2E/é%2F", "http://h/a/%C3%A9%2F"),
        ("..", "http://h/my%20pics//"),
        ("//Other.test:81\\a\\b?c\\d", "http://other.test:81/a/b?c\\d"),
        ("HTTPS://bücher.test/a", "https://xn--bcher-kva.test/a"),
        ("http:b.jpg", "http://h/my%20pics//a%2Fb/b.jpg"),
    ],
)
def test_a_redirect_leads_where_it_would_in_a_browser(location, wanted):
    base = locations.parse("http://h/my%20pics//a%2Fb/c?x=%20")
    assert str(locations.redirect_target(base, location)) == wanted


def test_a_redirect_keeps_its_bases_escapes_and_its_own_bytes(site):
    paths = ["redirect/1/my%20pics/b.jpg", "redirect/1/%2Fok%2F1%2Fcaf%E9.jpg"]
    assert fetch(*(f"{site.url}/{path}" for path in paths))[1] == served_photo(1)
    assert {"/redirect/1/my%20pics/my%20pics/b.jpg", "/ok/1/caf%E9.jpg"} <= set(site.hits)


def test_each_way_of_failing_has_its_reason(site, resolver):
    wanted = {
        f"{site.url}/status/1/404": "http_404",
        f"{site.url}/drip/1": "timeout",
        f"{site.url}/endless/1": "too_large",
        f"{site.url}/bomb/1": "too_large",
        f"{site.url}/cut/1": "connection",
        f"{site.url}/redirect/1": "redirects",
        f"{site.url}/redirect/1/{quote('file:///etc/hostname', safe='')}": "bad_url",
        f"{site.url}/robots/1/noai": "opted_out",
        f"http://127.0.0.1:{free_ports()[0]}/": "connection",
        "http://gone.test/": "dns",
        "file:///etc/hostname": "bad_url",
        "http://[": "bad_url",
        "": "bad_url",
    }
    assert dict(zip(wanted, fetch(*wanted, timeout=2, max_bytes=1 << 20), strict=True)) == wanted


def test_retries_wait_as_told_and_skip_what_cannot_change(site):
    start = time.monotonic()
    paths = ["busy/1/1", "busy/1/3600", "status/1/404", "status/1/500"]
    results = fetch(*(f"{site.url}/{path}" for path in paths), retries=2)
    assert results == [served_photo(1), "http_429", "http_404", "http_500"]
    assert [site.hits[f"/{path}"] for path in paths] == [2, 1, 1, 3]
    assert time.monotonic() - start >= 1


def test_the_limit_per_host_holds_on_kept_connections_and_queueing_is_no_timeout(site):
    results = fetch(*(f"{site.url}/slow/{n}" for n in range(60)), per_host=3, timeout=1.5)
    assert results == [served_photo(n) for n in range(60)]
    assert site.most_busy == len(site.peers) == 3


def test_tls_is_verified_unless_waived(tmp_path):
    secure = Site(certificate(tmp_path))
    assert fetch(f"{secure.url}/ok/1") == ["tls"]
    assert fetch(f"{secure.url}/ok/1", no_verify_tls=True) == [served_photo(1)]
    secure.stop()


def test_rejecting_every_certificate_is_an_outage_and_a_few_are_failures(
    site, tmp_path, monkeypatch
):
    trusted, unknown = certificate(tmp_path), certificate(put(tmp_path / "b/c", "").parent)
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted[0]))
    good, bad = Site(trusted), [Site(unknown) for _ in range(8)]

    def run(hosts, **options):
        source = UrlTable(table(tmp_path, [f"{host.url}/ok/1" for host in hosts]))
        return list(reasons(decoded(source, allow_private=True, **options)).values())

    for hosts in ([site, *bad], bad[:1] * 40):
        with pytest.raises(OutageError, match="accepts no host's certificate"):
            run(hosts)
    assert run([site, *bad[:3]]) == ["tls"] * 3
    assert run([*bad, good]) == run(bad, ignore_outage=True) == ["tls"] * 8
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "absent"))
    with pytest.raises(OutageError, match="SSL_CERT_FILE"):
        run([good])
    for host in (good, *bad):
        host.stop()


def test_each_of_many_hosts_is_looked_up_once(monkeypatch):
    lookups, real, (closed,) = Counter(), socket.getaddrinfo, free_ports()

    def getaddrinfo(host, *arguments, **more):
        lookups[host] += 1
        return real("127.0.0.1", *arguments, **more)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    urls = [f"http://host{n}.test:{closed}/" for n in range(1300)]
    assert set(fetch(*urls, *urls, connections=16)) == {"connection"}
    assert len(lookups) == lookups.total() == 1300


def test_a_proxy_from_the_environment_is_used_and_is_no_way_around_the_guard(
    site, resolver, monkeypatch
):
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    private = f"{site.url}/ok/2"
    urls = (
        "http://pictures.test/ok/1",
        private,
        f"http://pictures.test/redirect/1/{quote(private, safe='')}",
    )
    assert fetch(*urls, allow_private=False) == [served_photo(1), *["private_address"] * 2]
    assert not any(path.endswith("/ok/2") for path in site.hits)


def test_loopback_is_refused_in_any_spelling_before_a_connection(site):
    hosts = ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1", "127.1"]
    results = fetch(
        *(f"http://{host}:{site.server_port}/ok/1" for host in hosts), allow_private=False
    )
    assert results[:3] == ["private_address"] * 3 and set(results) <= {"private_address", "bad_url"}
    assert not site.peers


def test_the_guard_as_a_pure_function():
    refused = "10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: "
    refused += "fe80::1%eth0 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1"
    refused += " 168.63.129.16 192.0.0.192 ::ffff:168.63.129.16 64:ff9b::c000:c0 100.100.100.200"
    refused += " 192.88.99.1 fd00:ec2::254 64:ff9b:1::1 3fff::1 2606:4700::5efe:10.0.0.1"
    assert [address for address in refused.split() if addresses.is_public(address)] == []
    assert all(map(addresses.is_public, ["8.8.8.8", "2606:4700::1", "64:ff9b::808:808"]))


@pytest.mark.parametrize(
    "header, rule",
    [
        ("NoImageAI", "noimageai"),
        ("nofollow, noindex", "noindex"),
        ("raydata: noimageindex", "noimageindex"),
        ("max-image-preview: none", None),
        ("max-snippet: 5, noai", "noai"),
        ("googlebot: nofollow, noindex", None),
        ("unavailable_after: Friday, 25 Jun 2010 15:00:00 PST, noai", "noai"),
    ],
)
def test_opt_outs_apply_to_whom_they_address(header, rule):
    assert opt_out([header], Download.user_agent) == rule


def test_our_own_outage_stops_the_run_but_dead_links_do_not(site, resolver, tmp_path):
    down = [f"http://down{n}.test/" for n in range(80)]
    options = {"allow_private": True, "retries": 0}
    with pytest.raises(OutageError, match="network or DNS"):
        decoded(UrlTable(table(tmp_path, down)), **options)
    assert (
        len(reasons(decoded(UrlTable(table(tmp_path, down)), ignore_outage=True, **options))) == 80
    )
    results = decoded(
        UrlTable(table(tmp_path, [f"{site.url}/ok/1", *down])), connections=1, **options
    )
    assert list(reasons(results).values()) == ["dns"] * 80


def test_a_network_that_goes_down_in_mid_run_is_noticed(site, resolver):
    with contextlib.closing(Downloader(Download(allow_private=True, retries=0))) as downloader:
        downloader.submit(f"{site.url}/ok/1").result()
        site.stop()
        downloader.submit("http://gone.test/").result()
        with pytest.raises(OutageError):
            downloader.outage.check(final=True)


@pytest.mark.parametrize(
    "options, kept",
    [
        ({"min_size": 90, "max_area": 10800, "max_aspect": 1.4}, True),
        ({"min_size": 91}, False),
        ({"max_area": 10799}, False),
        ({"max_aspect": 1.3}, False),
    ],
)
def test_filters_judge_the_original(site, tmp_path, options, kept):
    results = decoded(
        UrlTable(table(tmp_path, [f"{site.url}/ok/1"])), allow_private=True, **options
    )
    assert list(reasons(results).values()) == ([] if kept else ["filtered"])


def test_a_finished_build_leaves_no_download_thread_behind(site, tmp_path):
    before = set(threading.enumerate())
    source = UrlTable(table(tmp_path, [f"{site.url}/ok/1"]))
    assert raydata.build(source, tmp_path / "out", allow_private=True, workers=0)["written"] == 1
    started = [
        thread for thread in set(threading.enumerate()) - before if thread.name == "downloads"
    ]
    gc.collect()
    wait_for(lambda: not any(thread.is_alive() for thread in started), 10)


def test_hashes_are_stored_and_checked(site, tmp_path):
    sha256, md5 = (hashlib.new(name, served_photo(1)).hexdigest() for name in ("sha256", "md5"))
    path = table(
        tmp_path, [f"{site.url}/ok/{n}" for n in (1, 1, 2)], sum=[sha256.upper(), md5, sha256]
    )
    results = decoded(UrlTable(path, hash_col="sum"), allow_private=True)
    assert reasons(results) == {"000000002": "hash_mismatch"}
    assert results["000000001"][0]["sha256"] == sha256


def test_boxes_are_blurred_and_nothing_else(site, tmp_path):
    boxes = [[], [[0.5, 0.2, 0.75, 0.6]], [[60, 18, 90, 54]]]
    path = table(tmp_path, [f"{site.url}/ok/1"] * 3, faces=boxes)
    results = decoded(UrlTable(path, bbox_col="faces"), allow_private=True, size=90, encode="raw")
    sharp, soft = (
        np.frombuffer(results[f"00000000{n}"][0]["image"], np.uint8).reshape(90, 90, 3).astype(int)
        for n in (0, 1)
    )
    detail = [np.abs(np.diff(p[18:54, 45:75], 2, axis=1)).mean() for p in (sharp, soft)]
    assert detail[1] < detail[0] / 2
    assert (sharp[:, :40] == soft[:, :40]).all() and (sharp[60:] == soft[60:]).all()
    assert reasons(results) == {"000000002": "bad_row"}  # pixels, which would blur nothing


def test_exif_is_kept_as_json(site, tmp_path):
    assert json.loads(privacy.exif_json(encoded(photo(), orientation=6))) == {"Orientation": "6"}
    ((row,),) = decoded(
        UrlTable(table(tmp_path, [f"{site.url}/ok/1"])), allow_private=True, keep_exif=True
    ).values()
    assert row["exif"] == "{}"


def test_retry_failed_adds_what_came_back_and_touches_no_shard(site, tmp_path):
    paths = [
        ("ok/{}", "flaky/{}", "status/{}/404", "status/{}/500")[n % 4].format(n) for n in range(12)
    ]
    source, out = (
        UrlTable(table(tmp_path, [f"{site.url}/{p}" for p in paths], caption=paths)),
        tmp_path / "out",
    )
    options = {"allow_private": True, "retries": 0, "size": 16, "shard_size": 5, "workers": 0}
    first = raydata.build(source, out, **options)
    assert first["failures"] == {"http_404": 3, "http_500": 3, "http_503": 3}
    before, site.recovered = (out / "part-00000.parquet").read_bytes(), True
    second = raydata.build(source, out, retry_failed=True, **options)
    assert (second["inputs"], second["written"]) == (12, 6)
    assert second["failures"] == {"http_404": 3, "http_500": 3} and len(failures(out)) == 6
    assert (out / "part-00000.parquet").read_bytes() == before
    assert site.hits["/ok/0"] == site.hits["/status/2/404"] == 1
    (out / "part-00000.parquet").unlink()  # a repair must not bring retried rows back twice
    assert main(["verify", str(out), "--repair"]) == 0
    rows = pq.read_table(out).to_pylist()
    assert sorted(int(row["key"]) for row in rows) == [0, 1, 4, 5, 8, 9]
    assert all(row["url"].endswith(row["caption"]) for row in rows)


def test_stored_embeddings_match_transformers_on_each_text_alone(site, t5, tmp_path):
    from transformers import AutoTokenizer, T5EncoderModel

    captions = ["a cat", "", "word " * 400, "Ein Hund läuft über die Wiese.", "dead", None]
    urls = [f"{site.url}/{'html' if c == 'dead' else 'ok'}/{n}" for n, c in enumerate(captions)]
    options = {"allow_private": True, "size": 16, "shard_size": 4, "workers": 0, "text_encoder": t5}
    raydata.build(UrlTable(table(tmp_path, urls, caption=captions)), tmp_path / "out", **options)
    assert list(failures(tmp_path / "out")) == ["000000004"]
    batch = raydata.collate(list(raydata.open_dataset(tmp_path / "out")))
    assert batch["text_embedding"].shape == (5, 256, 512)
    tokenizer, model = AutoTokenizer.from_pretrained(t5), T5EncoderModel.from_pretrained(t5)
    stored = pq.read_table(tmp_path / "out")["text_embedding"]
    for n, caption in enumerate(batch["caption"]):
        tokens = tokenizer(caption, truncation=True, max_length=256, return_tensors="pt")
        alone = model(**tokens)[0][0].detach()
        mask = batch["text_mask"][n]
        torch.testing.assert_close(batch["text_embedding"][n][mask], alone, atol=1e-4, rtol=0)
        assert not batch["text_embedding"][n][~mask].any() and len(stored[n]) == len(alone)


def test_without_transformers_the_command_says_what_to_install(tmp_path):
    words = [
        "urls",
        str(table(tmp_path, ["u"], caption=["c"])),
        "--out",
        str(tmp_path / "out"),
        "--text-encoder",
        "t5",
    ]
    program = "import sys; sys.modules['transformers'] = None\n"
    program += f"from raydata.cli.main import main; sys.exit(main({words}))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 2 and "install raydata's `text` extra" in done.stderr
