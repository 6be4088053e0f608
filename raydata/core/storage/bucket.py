"""This module holds what S3 and Google Cloud Storage share: when a request is signed, what its
errors mean, and folders that are made of prefixes."""

import contextlib
import errno
import math
import os
import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa
import urllib3

from raydata.core.errors import OutageError, UsageError, one_line
from raydata.core.storage.downloads import CONNECT_SECONDS, Response
from raydata.core.storage.retries import Retries, Unavailable, in_parallel

DOWNLOADED = (200, 206, 416)  # the last is for a range that starts past the end
_MAY_NEED_SIGNING = (400, 401, 403)
_LOOKUP_SECONDS = 10.0  # after a search for credentials that found none, until the next


@dataclass(frozen=True, slots=True)
class Object:
    key: str
    size: int  # as it is stored
    mtime_ns: int  # in whole seconds: a listing has milliseconds, and one object's answer has not
    encoding: str = ""  # its Content-Encoding, which a listing does not give


@dataclass(frozen=True)
class Page:
    """A page is one answer to a listing."""

    objects: list[Object]
    prefixes: list[str]
    next_token: str | None  # None on the last page


class Refused(Exception):
    """The store answered a request with an error."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(" ".join(f"HTTP {status} {detail}".split())[:300])
        self.status = status


class Expired(Refused):
    """The store no longer accepts the token that signed a request."""


class Client(Protocol):
    """A client wraps a store's own library for one bucket, with its retries turned off."""

    def download(self, key: str, headers: Mapping[str, str]) -> Response:
        """Send a GET, and raise unless its status is one of `DOWNLOADED`."""


C = TypeVar("C", bound=Client)
R = TypeVar("R")


def whole_seconds(moment: datetime) -> int:
    return int(moment.timestamp()) * 10**9


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "no", "false", "off")


class Bucket(ABC, Generic[C]):
    """A subclass makes the requests with one store's client.

    Where the user has set up no credentials, requests go unsigned until one is refused. So a
    public bucket is read without asking a cloud's metadata service, which takes seconds to
    fail elsewhere.
    """

    scheme: str
    unsigned_variable: str  # it makes requests start unsigned, although there are credentials
    payer_setting: str  # how a user agrees to pay for requests

    def __init__(self, name: str, has_credentials: bool) -> None:
        self.name, self.uri = name, f"{self.scheme}://{name}"
        self._retries = Retries(self.uri)
        self._has_answered = False
        self._signing = has_credentials and not is_switched_on(self.unsigned_variable)
        self._clients: dict[bool, C] = {}  # by whether they sign
        self._next_lookup = -math.inf
        self._connecting = threading.Lock()

    @abstractmethod
    def _find_credentials(self) -> Any:
        """Search the store's usual places anew, and return None if they hold no credentials."""

    @abstractmethod
    def _connect(self, credentials: Any) -> C:
        """Make a client, which signs unless `credentials` is None."""

    @abstractmethod
    def _translate(self, error: Exception) -> Exception:
        """Turn a client's error into `Refused`, `Unavailable` or ours. Return any other as is."""

    @abstractmethod
    def _stat(self, key: str) -> Object: ...

    @abstractmethod
    def _page(self, prefix: str, recursive: bool, most: int, token: str | None) -> Page: ...

    @abstractmethod
    def write(self, key: str, source: pa.NativeFile) -> None:
        """Store an object, which appears whole or not at all."""

    @abstractmethod
    def _copy(self, source: Object, key: str) -> None: ...

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    def stat(self, key: str) -> Object:
        if not key or key.endswith("/"):
            raise self._missing(key)
        return self._stat(key)

    def download(self, key: str, offset: int = 0, length: int | None = None) -> tuple[bytes, str]:
        """Return the stored bytes of the whole object, or of as much of a range as exists, and
        their Content-Encoding."""
        if length is not None and length <= 0:
            return b"", ""
        headers = {"range": f"bytes={offset}-{offset + length - 1}"} if length else {}
        response = self._send(key, lambda client: client.download(key, headers))
        data = b"" if response.status == 416 else response.data
        if length and response.status == 200:  # the server ignored the range
            data = data[offset : offset + length]
        return data, response.headers.get("content-encoding", "")

    def objects(self, folder: str, first_page: int = 1000) -> Iterator[Object]:
        """Yield the objects at any depth, except those by which some programs mark folders."""
        for page in self._pages(folder, True, first_page):
            yield from (found for found in page.objects if not found.key.endswith("/"))

    def is_folder(self, key: str) -> bool:
        return not key or any(self.objects(key, first_page=4))

    def names(self, folder: str) -> list[str]:
        pages = list(self._pages(folder, False))
        keys = {found.key for page in pages for found in page.objects}
        folders = [prefix[:-1] for page in pages for prefix in page.prefixes]
        filled = in_parallel(self.is_folder, folders)
        keys.update(key for key, has_files in zip(folders, filled, strict=True) if has_files)
        return sorted({key.rpartition("/")[2] for key in keys} - {""})

    def check(self, key: str) -> None:
        """Raise if the bucket is missing or closed to us. It takes no more rights than reading
        `key` does, as many accounts have none on the bucket itself."""
        try:
            self._page(f"{key}/" if key else "", False, 1, None)
        except PermissionError as denied:
            try:
                self.stat(key)
            except FileNotFoundError:
                raise denied from None

    def move(self, old: str, new: str) -> None:
        source = self.stat(old)
        if old != new:
            self._copy(source, new)
            if self.stat(new).size != source.size:
                raise OutageError(f"{self.uri} made a wrong copy of {old}, which is left in place.")
            self._delete_if_there(old)

    def delete(self, key: str) -> None:
        try:
            self._delete_if_there(self.stat(key).key)
        except FileNotFoundError:
            keys = [found.key for page in self._pages(key, True) for found in page.objects]
            in_parallel(self._delete_if_there, keys)

    def _delete_if_there(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # a try whose answer was lost may have done it
            self._delete(key)

    def _pages(self, folder: str, recursive: bool, most: int = 1000) -> Iterator[Page]:
        token = None
        while True:
            try:
                page = self._page(f"{folder}/" if folder else "", recursive, most, token)
            except FileNotFoundError:
                if token:
                    raise
                return
            yield page
            if page.next_token is None:
                return
            if page.next_token in ("", token):  # as from a server that lacks ListObjectsV2
                raise OutageError(f"{self.uri} cuts a listing short, and gives no way to go on.")
            token, most = page.next_token, 1000

    def _send(self, key: str, request: Callable[[C], R]) -> R:
        """Make one request about the object `key`, and again while its failure may pass."""
        result = self._retries.call(lambda: self._try(key, request))
        self._has_answered = True
        return result

    def _try(self, key: str, request: Callable[[C], R]) -> R:
        try:
            if not (self._signing and self._client(signs=True)):
                self._signing = False
                try:
                    return self._call_client(request, signs=False)
                except Refused as refused:
                    if refused.status not in _MAY_NEED_SIGNING or not self._client(signs=True):
                        raise
            try:
                result = self._call_client(request, signs=True)
            except Expired:  # the user or a tool may have renewed them
                self._reconnect()
                result = self._call_client(request, signs=True)
        except Refused as refused:
            raise self._error_for(refused, key) from refused
        self._signing = True  # not before, or one closed object would close a public bucket
        return result

    def _call_client(self, request: Callable[[C], R], signs: bool) -> R:
        client = self._client(signs)
        assert client
        with self._translated():
            return request(client)

    def _client(self, signs: bool) -> C | None:
        """Return a client, or None if it should sign and there are no credentials."""
        if signs not in self._clients:
            with self._connecting_alone():
                if signs in self._clients:
                    pass  # another thread was first
                elif not signs:
                    self._clients[signs] = self._connect(None)
                elif time.monotonic() >= self._next_lookup:
                    # A metadata service that is slow to answer looks like one that is not there.
                    if credentials := self._find_credentials() or self._find_credentials():
                        self._clients[signs] = self._connect(credentials)
                    else:
                        self._next_lookup = time.monotonic() + _LOOKUP_SECONDS
        return self._clients.get(signs)

    def _reconnect(self) -> None:
        with self._connecting_alone():
            if time.monotonic() >= self._next_lookup and (credentials := self._find_credentials()):
                self._clients[True] = self._connect(credentials)
                self._next_lookup = time.monotonic() + _LOOKUP_SECONDS

    @contextlib.contextmanager
    def _connecting_alone(self) -> Iterator[None]:
        # In an outage, threads must not queue up here, each for its own timeout.
        if not self._connecting.acquire(timeout=4 * CONNECT_SECONDS):
            raise Unavailable("connecting takes too long")
        try:
            with self._translated():
                yield
        finally:
            self._connecting.release()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, ssl.SSLCertVerificationError):
                cause = cause.__context__
            if cause:
                raise OutageError(f"Cannot trust {self.uri} ({one_line(cause)}).") from error
            if isinstance(error, urllib3.exceptions.HTTPError):
                raise Unavailable(one_line(error.__cause__ or error)) from error
            if (ours := self._translate(error)) is error:
                raise
            raise ours from error

    def _error_for(self, refused: Refused, key: str) -> Exception:
        """Give an HTTP status the meaning that it has in every store."""
        status = refused.status
        if isinstance(refused, Expired) and True in self._clients:
            return OutageError(
                f"The credentials for {self.uri} have expired or were revoked ({refused}): renew "
                f"them, or set {self.unsigned_variable}=YES if the bucket is public."
            )
        if status == 404:
            return self._missing(key)
        if status in (401, 403):
            return PermissionError(errno.EACCES, str(refused), f"{self.uri}/{key}")
        if status in (408, 429) or (status >= 500 and status != 501):
            return Unavailable(str(refused))
        return OutageError(f"{self.uri} refused a request for {key!r} ({refused}).")

    def denied(self, uri: str, error: PermissionError) -> UsageError:
        """Tell the user what may open a bucket that refuses every request."""
        advice = (
            f"check the credentials. A public bucket may need {self.unsigned_variable}=YES, and "
            f"one where the requester pays needs {self.payer_setting}"
        )
        if True not in self._clients:
            advice = "check the credentials, as none were found"
        return UsageError(f"Access to {uri} was denied ({error.strerror}): {advice}.")

    def _bad_credentials(self, error: Exception) -> UsageError:
        return UsageError(
            f"Cannot get the credentials for {self.uri} ({one_line(error)}): mend them, or set "
            f"{self.unsigned_variable}=YES if the bucket is public."
        )

    def _missing(self, key: str) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", f"{self.uri}/{key}")
