"""This module reaches Google Cloud Storage through google-cloud-storage.

pyarrow's client is not used: each open file holds a download of the whole object, and telling
an empty prefix from a missing bucket takes the right `storage.buckets.get`.
"""

import contextlib
import json
import os
import threading
from collections.abc import Mapping, MutableMapping
from typing import Any, NoReturn
from urllib.parse import quote

import google.auth
import pyarrow as pa
import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption

from raydata.core.errors import UsageError, one_line
from raydata.core.storage import downloads
from raydata.core.storage.bucket import (
    DOWNLOADED,
    Bucket,
    Expired,
    Object,
    Page,
    Refused,
    whole_seconds,
)
from raydata.core.storage.retries import Unavailable

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_GCLOUD_LOGIN = "~/.config/gcloud/application_default_credentials.json"
_UPLOAD_PART = 32 << 20  # held in memory
_ONE_TRY = {"retry": None, "timeout": (downloads.CONNECT_SECONDS, downloads.READ_SECONDS)}


class _ObjectsClient(Client):
    """Google's client asks for a bucket's metadata in the background, to label its traces. That
    takes the right `storage.buckets.get`, so this one declines."""

    def get_bucket(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError


class _Client:
    """This is Google's client for one bucket."""

    def __init__(self, bucket: str, emulator: str | None, credentials: Any) -> None:
        self._credentials = credentials or AnonymousCredentials()
        self._refreshing = threading.Lock()
        session = AuthorizedSession(self._credentials, max_refresh_attempts=0)
        options = {"api_endpoint": downloads.with_scheme(emulator, "http")} if emulator else None
        # `_http` is the one way that it offers to size its pool of connections.
        client = _ObjectsClient(None, self._credentials, _http=session, client_options=options)
        endpoint, certificates = client.api_endpoint, downloads.ca_bundle()
        session.mount(endpoint, requests.adapters.HTTPAdapter(pool_maxsize=downloads.CONNECTIONS))
        session.trust_env = False  # which would read the environment again for each request
        session.proxies, session.verify = downloads.proxies_for(endpoint), certificates
        payer = (credentials and os.environ.get("GS_USER_PROJECT")) or None
        self._bucket = client.bucket(bucket, user_project=payer)
        self._query = "?alt=media" + (f"&userProject={quote(payer, safe='')}" if payer else "")
        base = f"{endpoint}/download/storage/v1{self._bucket.path}/o/"
        self._downloads = downloads.Downloads(base, certificates)

    def bucket(self) -> Any:
        self._authorize({})
        return self._bucket

    def download(self, key: str, headers: Mapping[str, str]) -> downloads.Response:
        # Without this, Google unpacks an object that is stored gzipped, and ignores the range.
        headers = {**headers, "accept-encoding": "gzip"}
        self._authorize(headers)
        response = self._downloads.get(quote(key, safe="") + self._query, headers)
        if response.status not in DOWNLOADED:
            raise _refused(response.status, response.data)
        return response

    def _authorize(self, headers: MutableMapping[str, str]) -> None:
        with self._refreshing:  # one thread renews the token for all
            if not self._credentials.valid:
                self._credentials.refresh(Request())
            self._credentials.apply(headers)


class GcsBucket(Bucket[_Client]):
    scheme = "gs"
    unsigned_variable = "GS_NO_SIGN_REQUEST"
    payer_setting = "GS_USER_PROJECT=PROJECT"

    def __init__(self, name: str) -> None:
        self._emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        self._key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        logged_in = os.path.exists(os.path.expanduser(_GCLOUD_LOGIN))
        super().__init__(name, bool(self._key_file) or logged_in)

    def _connect(self, credentials: Any) -> _Client:
        if not (self.name[:1].isalnum() and self.name[-1].isalnum()):
            raise self._missing("")  # no bucket can have this name
        try:
            return _Client(self.name, self._emulator, credentials)
        except (ValueError, OSError) as error:
            raise UsageError(f"Cannot connect to {self.uri} ({one_line(error)}).") from error

    def _find_credentials(self) -> Any:
        if self._emulator and not self._key_file:
            return None
        try:
            return google.auth.default([_SCOPE])[0]
        except exceptions.DefaultCredentialsError:
            if self._key_file:
                raise
            return None

    def _translate(self, error: Exception) -> Exception:
        if isinstance(error, GoogleAPICallError):
            return _refused(error.response.status_code, error.response.content)
        if isinstance(
            error, requests.RequestException | DataCorruption | exceptions.TransportError
        ):
            return Unavailable(one_line(error.__context__ or error))
        if isinstance(error, exceptions.GoogleAuthError):
            if error.retryable:
                return Unavailable(one_line(error))
            return self._bad_credentials(error)
        return error

    def _stat(self, key: str) -> Object:
        def ask(client: _Client) -> Object:
            blob = client.bucket().blob(key)
            blob.reload(**_ONE_TRY)
            return _object(blob)

        return self._send(key, ask)

    def _page(self, prefix: str, recursive: bool, most: int, token: str | None) -> Page:
        def ask(client: _Client) -> Page:
            listing = client.bucket().list_blobs(
                prefix=prefix,
                delimiter=None if recursive else "/",
                page_size=most,
                page_token=token,
                fields="items(name,size,updated),prefixes,nextPageToken",
                **_ONE_TRY,
            )
            page = next(listing.pages)
            return Page(list(map(_object, page)), list(page.prefixes), listing.next_page_token)

        return self._send(prefix, ask)

    def write(self, key: str, source: pa.NativeFile) -> None:
        def upload(client: _Client) -> None:
            # A single timeout, as the one for connecting would also limit sending the body.
            client.bucket().blob(key, chunk_size=_UPLOAD_PART).upload_from_file(
                source, rewind=True, size=source.size(), retry=None, timeout=downloads.READ_SECONDS
            )

        self._send(key, upload)

    def _copy(self, source: Object, key: str) -> None:
        token = None

        def continue_copy(client: _Client) -> str | None:
            bucket = client.bucket()
            return bucket.blob(key).rewrite(bucket.blob(source.key), token, **_ONE_TRY)[0]

        while token := self._send(source.key, continue_copy):
            pass

    def _delete(self, key: str) -> None:
        self._send(key, lambda client: client.bucket().delete_blob(key, **_ONE_TRY))


def _refused(status: int, body: bytes) -> Exception:
    if status == 410:
        return Unavailable("HTTP 410, the upload has to start again")
    message = ""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        message = json.loads(body)["error"]["message"]
    if status == 400 and "requester pays" in message.lower():
        return Refused(403, message)
    # Google answers 401 to a token that it does not accept, and also to a request without one.
    return (Expired if status == 401 else Refused)(status, message)


def _object(blob: Any) -> Object:
    return Object(blob.name, blob.size, whole_seconds(blob.updated), blob.content_encoding or "")
