"""The GET of an object or a range is the one request that does not go through a store's library.

A job makes one for each image, and those libraries take at least twice the CPU for it.
"""

import os
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

import requests
import urllib3

from raydata.core.storage.retries import REMOTE_REQUESTS

CONNECTIONS = 2 * REMOTE_REQUESTS  # that a pool keeps open
CONNECT_SECONDS, READ_SECONDS = 5, 60
Response = urllib3.BaseHTTPResponse


def with_scheme(endpoint: str, scheme: str) -> str:
    return (endpoint if "://" in endpoint else f"{scheme}://{endpoint}").rstrip("/")


def proxies_for(url: str) -> dict[str, str]:
    """Return the environment's proxies, unless the server is on this machine."""
    if urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1"):
        return {}
    return requests.utils.get_environ_proxies(url)


def ca_bundle() -> str:
    """Prefer the system's certificates, where a company adds its own, to certifi's."""
    system = ssl.get_default_verify_paths().cafile
    return os.environ.get("REQUESTS_CA_BUNDLE") or system or requests.certs.where()


class Downloads:
    """This pool connects to the server of `base`, the URL that an object's name is added to."""

    def __init__(self, base: str, certificates: str) -> None:
        adapter = requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS)
        url = urlsplit(base)
        proxy = proxies_for(base).get(url.scheme)
        pools = (
            adapter.proxy_manager_for(with_scheme(proxy, "http")) if proxy else adapter.poolmanager
        )
        options: dict[str, object] = {
            "timeout": urllib3.Timeout(None, CONNECT_SECONDS, READ_SECONDS)
        }
        if url.scheme == "https":  # or each connection would load the certificates again
            options["ssl_context"] = ssl.create_default_context(cafile=certificates)
        self.base = base
        self._pool = pools.connection_from_url(base, options)
        self._target = base if proxy and url.scheme == "http" else url.path

    def get(self, name: str, headers: Mapping[str, str]) -> Response:
        """Get the body as it is stored. One that is cut short raises urllib3's `ProtocolError`."""
        return self._pool.urlopen(
            "GET",
            self._target + name,
            headers=headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            decode_content=False,
        )
