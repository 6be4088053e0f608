"""The client makes one HTTP request, and gives each way in which it can fail a reason."""

import asyncio
import contextlib
import email.utils
import errno
import functools
import resource
import socket
import ssl
import time
import urllib.request
import weakref
from datetime import UTC

import aiohttp
from yarl import URL

from raydata.core.errors import BadInput, OutageError, one_line, opt
from raydata.core.options import Download
from raydata.core.storage.scratch import ScratchFile
from raydata.web.addresses import PrivateAddress, is_public, public_socket
from raydata.web.locations import redirect_target
from raydata.web.outage import OutageWatch
from raydata.web.robots import opt_out

Body = bytes | ScratchFile
_TIMED_BYTES = 256 << 10  # of a file, after which its timeout starts again
_DNS_SECONDS = 600
_DNS_HOSTS = 200_000  # more than an actor meets in that time; aiohttp's default is 1,000
_NO_NETWORK = (errno.ENETUNREACH, errno.ENETDOWN, socket.EAI_AGAIN)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS)


class Throttled(BadInput):
    """The host says that we ask too often."""

    retry_after = 0.0  # seconds


class Client:
    """A client belongs to one event loop. With `to_disk`, bodies are files."""

    def __init__(self, options: Download, outage: OutageWatch, to_disk: bool = False) -> None:
        self._options, self._outage, self._to_disk = options, outage, to_disk
        self._proxies = urllib.request.getproxies_environment()
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._sockets = weakref.WeakSet[socket.socket]()
        self._most_kept = socket_budget()

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def get(self, url: URL, seconds: float) -> Body | URL:
        """Return the body, or where a redirect leads, or raise BadInput."""
        options, proxy = self._options, None
        try:
            async with asyncio.timeout(seconds) as deadline:
                if (proxy := self._proxy(url)) and not options.allow_private:
                    window = time.monotonic() // _DNS_SECONDS
                    await asyncio.to_thread(_check_before_proxy, url.raw_host, window)
                session = self._session(guarded=not (proxy or options.allow_private))
                secure = url.scheme == "https"
                tls = self._tls if secure else not options.no_verify_tls
                # An idle connection to each of many hosts would use up the process's files.
                headers = {"Connection": "close"} if len(self._sockets) > self._most_kept else None
                async with session.get(
                    url, headers=headers, allow_redirects=False, proxy=proxy, ssl=tls
                ) as response:
                    self._outage.answered(_address(proxy or url), secure)
                    if response.status != 200:
                        return _redirect(url, response)
                    return await self._body(response, deadline)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._failure(url, error, proxy is not None) from None

    async def _body(self, response: aiohttp.ClientResponse, deadline: asyncio.Timeout) -> Body:
        options = self._options
        rules = response.headers.getall("X-Robots-Tag", ())
        if rules and not options.ignore_robots and (rule := opt_out(rules, options.user_agent)):
            raise BadInput("opted_out", f"X-Robots-Tag says {rule}")
        if (response.content_length or 0) <= options.max_bytes:
            body: ScratchFile | list[bytes] = ScratchFile() if self._to_disk else []
            size, timed, content = 0, 0, response.content
            try:
                while size <= options.max_bytes:
                    if content.at_eof() or not (chunk := await content.readany()):
                        return b"".join(body) if isinstance(body, list) else body
                    body.append(chunk)
                    size += len(chunk)
                    if self._to_disk and size - timed >= _TIMED_BYTES and not deadline.expired():
                        timed = size
                        deadline.reschedule(asyncio.get_running_loop().time() + options.timeout)
            finally:
                del body  # or a traceback would keep the file
        raise BadInput("too_large", f"the body is past {options.max_bytes:,} bytes")

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext | bool:
        """Trust the authorities that are set now, where aiohttp keeps those of its import."""
        if self._options.no_verify_tls:
            return False
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    def _session(self, guarded: bool) -> aiohttp.ClientSession:
        if guarded not in self._sessions:
            options = self._options
            connector = aiohttp.TCPConnector(
                limit=0,
                ttl_dns_cache=_DNS_SECONDS,
                dns_cache_max_size=_DNS_HOSTS,
                resolver=aiohttp.ThreadedResolver(),
                socket_factory=functools.partial(self._new_socket, guarded),
            )
            self._sessions[guarded] = aiohttp.ClientSession(
                connector=connector,
                headers={"User-Agent": options.user_agent},
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                read_bufsize=1 << 20,
                max_field_size=1 << 16,
            )
        return self._sessions[guarded]

    def _new_socket(self, guarded: bool, address: tuple) -> socket.socket:
        made = public_socket(address) if guarded else socket.socket(*address[:3])
        self._sockets.add(made)
        return made

    def _proxy(self, url: URL) -> URL | None:
        proxy = self._proxies.get(url.scheme)
        if not proxy or urllib.request.proxy_bypass_environment(url.raw_authority, self._proxies):  # type: ignore[attr-defined]
            return None
        return URL(proxy if "://" in proxy else f"http://{proxy}")

    def _failure(self, url: URL, error: Exception, proxied: bool) -> Exception:
        cause = getattr(error, "os_error", error)
        code = getattr(cause, "errno", None)
        if isinstance(cause, PrivateAddress):
            return BadInput("private_address", f"{url.host} is {cause}; see --allow-private")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            self._outage.rejected_certificate(_address(url), error.certificate_error)
            return BadInput("tls", one_line(error.certificate_error))
        if isinstance(error, aiohttp.ClientSSLError):
            return BadInput("tls", one_line(cause))
        if isinstance(error, ValueError) and not isinstance(error, OSError):
            return BadInput("bad_url", one_line(error))
        if code in _EXHAUSTED:
            return OutageError(
                f"This machine is out of sockets ({one_line(cause)}); lower {opt('connections')}, "
                "or raise `ulimit -n`."
            )
        proxy_is_down = proxied and isinstance(error, aiohttp.ClientConnectorError)
        timeout = isinstance(error, TimeoutError)
        local = proxy_is_down or code in _NO_NETWORK
        self._outage.unanswered(_address(url), local, timeout, sure=proxy_is_down)
        if timeout:
            what = f"under {_TIMED_BYTES >> 10} KiB" if self._to_disk else "no whole answer"
            return BadInput("timeout", f"{what} in {self._options.timeout:g} seconds")
        if isinstance(cause, socket.gaierror):
            return BadInput("dns", f"cannot resolve {url.host}: {cause.strerror}")
        return BadInput("connection", one_line(cause))


def _address(url: URL) -> tuple[str, int]:
    return url.raw_host or "", url.port or 80


def _redirect(url: URL, response: aiohttp.ClientResponse) -> URL:
    """Return a redirect's target, and raise BadInput for any other response."""
    status, headers = response.status, response.headers
    if status in (301, 302, 303, 307, 308) and "Location" in headers:
        return redirect_target(url, headers["Location"])
    reason, message = f"http_{status}", f"the server said {status}"
    if status == 429 or (status == 503 and "Retry-After" in headers):
        throttled = Throttled(reason, message)
        throttled.retry_after = _seconds(headers.get("Retry-After", ""))
        raise throttled
    raise BadInput(reason, message)


@functools.lru_cache(_DNS_HOSTS)
def _check_before_proxy(host: str, window: float) -> None:
    """The proxy connects for us, and may well be private itself, so check the target here, once
    in each `window` of time. A name that only the proxy can resolve is left to the proxy."""
    with contextlib.suppress(socket.gaierror):
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        if not all(is_public(str(address[0])) for *_, address in found):
            raise PrivateAddress


def _seconds(retry_after: str) -> float:
    """Read a Retry-After header, which gives seconds or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.strip().replace(".", "", 1).isdigit():
            return float(retry_after)
        date = email.utils.parsedate_to_datetime(retry_after)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return 0.0


def socket_budget() -> int:
    """Return a quarter of the files that this process may open. It bounds the requests at once,
    and also the connections that are kept, which leaves room for both and for other files."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, (1 << 20 if limit == resource.RLIM_INFINITY else limit) // 4)
