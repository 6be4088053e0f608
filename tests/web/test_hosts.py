"""Hosts that answer 429. Each `Downloader` stands for one actor: they share nothing."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from support.servers import Site

from raydata.core.errors import BadInput
from raydata.core.options import Download
from raydata.web import hosts
from raydata.web.download import Downloader


@pytest.fixture
def limited():
    server = Site()
    yield server
    server.stop()


def links(site, count, first=0):
    return [f"{site.url}/ok/1/{n}" for n in range(first, first + count)]


def arrivals(urls, **options):
    """For each URL, "ok" or the reason of its failure, and the seconds until then."""
    start, found = time.monotonic(), {}
    with contextlib.closing(Downloader(Download(allow_private=True, **options))) as downloader:
        for at, result in downloader.fetch(urls):
            outcome = result.reason if isinstance(result, BadInput) else "ok"
            found[at] = outcome, time.monotonic() - start
    return zip(*(found[at] for at in range(len(urls))), strict=True)


@pytest.fixture
def quick(monkeypatch):
    """Hosts are paced five times as fast."""
    factors = {"_FIRST_PAUSE": 1 / 5, "_DOUBLING_SECONDS": 1 / 5, "_GAIN": 5 * 5}
    for name, factor in {**factors, "_SLOWEST": 5, "_LEAST_FIRST_RATE": 5}.items():
        monkeypatch.setattr(hosts, name, getattr(hosts, name) * factor)


def test_several_actors_find_the_rate_that_a_host_allows(limited, quick):
    limited.allow(100, 0.4, Retry_After="0.4")
    with ThreadPoolExecutor(4) as actors:
        results = list(actors.map(arrivals, [links(limited, 125, 125 * n) for n in range(4)]))
    assert [outcomes for outcomes, _ in results] == [("ok",) * 125] * 4
    assert limited.times[-1] - limited.times[0] < 12  # the limit itself takes 1.6 seconds
    # All actors' first requests go out before any has been refused.
    assert len(limited.times) - 500 < 4 * Download.per_host + 50


def test_other_hosts_go_on_while_one_is_paused_and_waiting_is_no_timeout(site, limited):
    limited.limit = lambda: {"Retry_After": "1.5"} if len(limited.times) == 1 else None
    urls = [*links(limited, 600), *links(site, 200)]
    with contextlib.closing(Downloader(Download(allow_private=True, per_host=1))) as downloader:
        results = downloader.fetch(urls)
        assert sorted(next(results)[0] for _ in range(20)) == list(range(600, 620))
        results.close()
    limited.times.clear()
    outcomes, _ = arrivals(links(limited, 2), per_host=1, timeout=1, retries=0)
    assert outcomes == ("ok", "ok") and limited.times[1] - limited.times[0] >= 1.5


def test_the_host_that_a_redirect_leads_to_is_obeyed_too(site, limited, quick):
    limited.allow(20, 0.2)  # with no Retry-After
    urls = [f"{site.url}/redirect/1/{quote(url, safe='')}" for url in links(limited, 50)]
    outcomes, _ = arrivals(urls, retries=0, per_host=4)
    assert outcomes == ("ok",) * 50 and len(site.times) == 50 and len(limited.times) < 65


@pytest.mark.parametrize("headers", [{}, {"Retry_After": "3600"}])
def test_a_host_that_always_refuses_is_given_up_after_few_requests(
    site, limited, monkeypatch, headers
):
    monkeypatch.setattr(hosts, "_FIRST_PAUSE", 0.1)
    monkeypatch.setattr(hosts, "_PATIENCE", 1)
    limited.limit = lambda: headers
    outcomes, seconds = arrivals([*links(limited, 3000), *links(site, 5)])
    assert outcomes == ("http_429",) * 3000 + ("ok",) * 5
    assert max(seconds) < 15 and len(limited.times) < Download.per_host + 10


def test_one_link_that_is_always_refused_takes_no_other_with_it(site, monkeypatch):
    monkeypatch.setattr(hosts, "_FIRST_PAUSE", 0.1)
    monkeypatch.setattr(hosts, "_PATIENCE", 0.5)
    with contextlib.closing(Downloader(Download(allow_private=True))) as downloader:
        assert downloader.submit(f"{site.url}/status/1/429").result().reason == "http_429"
        assert all(isinstance(body, bytes) for _, body in downloader.fetch(links(site, 1)))


def test_downloads_wait_for_a_slow_consumer(site):
    with contextlib.closing(Downloader(Download(allow_private=True, connections=40))) as downloader:
        results = downloader.fetch(links(site, 200))
        next(results)
        time.sleep(0.3)
        assert len(site.times) <= 40
        assert len(list(results)) == 199
