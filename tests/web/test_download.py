"""Downloads from a real server on loopback. No other address is contacted."""

import contextlib
import json
import resource
import socket
import time
from collections import Counter
from urllib.parse import quote

import psutil
import pytest
from support.checks import decoded, reasons
from support.pictures import put
from support.servers import Site, certificate, free_ports, served_photo

from raydata import UrlTable
from raydata.core.errors import BadInput, OutageError
from raydata.core.options import Download
from raydata.web.download import Downloader


def table(tmp_path, urls, **columns):
    rows = [{"url": url, **{k: v[n] for k, v in columns.items()}} for n, url in enumerate(urls)]
    return put(tmp_path / "table.jsonl", "\n".join(map(json.dumps, rows)))


def fetch(*urls, **options):
    settings = Download(**{"allow_private": True, "retries": 0, **options})
    with contextlib.closing(Downloader(settings)) as downloader:
        results = [future.result() for future in [downloader.submit(url) for url in urls]]
    return [result.reason if isinstance(result, BadInput) else result for result in results]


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
    assert dict(zip(wanted, fetch(*wanted, timeout=1, max_bytes=1 << 20), strict=True)) == wanted


def test_retries_wait_as_told_and_skip_what_cannot_change(site):
    start = time.monotonic()
    paths = ["busy/1/1", "busy/1/3600", "status/1/404", "status/1/500"]
    results = fetch(*(f"{site.url}/{path}" for path in paths), retries=2)
    assert results == [served_photo(1), "http_429", "http_404", "http_500"]
    assert [site.hits[f"/{path}"] for path in paths] == [2, 1, 1, 3]
    assert time.monotonic() - start >= 1


def test_the_limit_per_host_holds_on_kept_connections_and_queueing_is_no_timeout(site):
    results = fetch(*(f"{site.url}/slow/{n}" for n in range(36)), per_host=3, timeout=1)
    assert results == [served_photo(n) for n in range(36)]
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


def test_many_hosts_fit_in_a_low_limit_of_open_files_which_stays_as_it_is(site, monkeypatch):
    real, before = socket.getaddrinfo, resource.getrlimit(resource.RLIMIT_NOFILE)
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **more: real("127.0.0.1", *a, **more))
    urls = [f"http://host{n}.test:{site.server_port}/ok/1" for n in range(60)]
    monkeypatch.setattr(resource, "getrlimit", lambda _: (40, before[1]))
    monkeypatch.setattr(resource, "setrlimit", lambda *_: pytest.fail("changed the limit"))
    with contextlib.closing(Downloader(Download(allow_private=True))) as downloader:
        assert {body for _, body in downloader.fetch(urls)} == {served_photo(1)}
        ends = [each.raddr for each in psutil.Process().net_connections()]
        assert 0 < ends.count(("127.0.0.1", site.server_port)) <= 20
