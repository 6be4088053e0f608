"""This module reaches S3 through botocore.

pyarrow's client is not used: it asks for each object's size before reading it, completes an
upload that was interrupted, cannot copy more than 5 GB and leaves a marker for each delete.
Nor are boto3's managed transfers: without botocore's retries, one throttled part fails them all.
"""

import base64
import contextlib
import email.utils
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

import botocore.session
import pyarrow as pa
from botocore import UNSIGNED, exceptions, parsers
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from raydata.core.errors import OutageError, UsageError, one_line
from raydata.core.storage import downloads
from raydata.core.storage.bucket import (
    DOWNLOADED,
    Bucket,
    Expired,
    Object,
    Page,
    Refused,
    is_switched_on,
    whole_seconds,
)
from raydata.core.storage.retries import Unavailable, in_parallel, single_try

_UPLOAD_PART = 16 << 20
_COPY_PART = 256 << 20  # one request may copy at most 5 GB
_MOST_PARTS = 10_000
_PASSING = ("RequestTimeout", "OperationAborted", "IncompleteBody", "BadDigest")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
_WRONG_KEYS = ("InvalidToken", "AuthorizationHeaderMalformed")
_NO_ANSWER = (exceptions.ConnectionError, exceptions.HTTPClientError, parsers.ResponseParserError)
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
PutPart = Callable[[Mapping[str, Any], int, int], str]


class _BadCredentials(Exception):
    """The credentials are set up in a way that cannot work, or a login has run out."""


class _Client:
    """This is botocore's client for one bucket, in the bucket's region."""

    def __init__(self, bucket: str, signed_in: botocore.session.Session | None) -> None:
        self._session = session = signed_in or _new_session()
        self._bucket, self._credentials = bucket, signed_in and signed_in.get_credentials()
        self._server = _configured_server(session)
        self._certificates = session.get_config_variable("ca_bundle") or downloads.ca_bundle()
        pays = signed_in and is_switched_on("AWS_REQUEST_PAYER")
        self._headers = {"x-amz-request-payer": "requester"} if pays else {}
        # Times stay text: botocore's parser of dates is much of the cost of a listing.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        given = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
        region = given if self._server else self._real_region(given)
        self._s3 = self._client_in(region, bool(signed_in))
        self._keys()  # as in `call`
        url = self._s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "k"})
        base = url.partition("?")[0].removesuffix("k")
        self._downloads = downloads.Downloads(base, self._certificates)

    def call(self, operation: str, **arguments: Any) -> Any:
        self._keys()  # renewed here, a role's failure is not taken for an answer of the store
        return getattr(self._s3, operation)(Bucket=self._bucket, **arguments)

    def head(self, key: str) -> Any:
        try:
            return self.call("head_object", Key=key)
        except exceptions.ClientError as error:
            if self._credentials and error.response["Error"]["Code"] in ("400", "403"):
                self.download(key, {"range": "bytes=0-0"})  # whose answer has a body, with a cause
            raise

    def download(self, key: str, headers: Mapping[str, str]) -> downloads.Response:
        name = quote(key)
        if keys := self._keys():
            request = AWSRequest("GET", self._downloads.base + name, {**headers, **self._headers})
            S3SigV4Auth(keys, "s3", self._s3.meta.region_name).add_auth(request)
            headers = dict(request.headers.items())
        response = self._downloads.get(name, headers)
        if response.status in DOWNLOADED:
            return response
        answer = {"status_code": response.status, "headers": {}, "body": response.data}
        raise exceptions.ClientError(parsers.RestXMLParser().parse(answer, None), "GetObject")

    def _keys(self) -> Any:
        with _credential_errors():
            return self._credentials and self._credentials.get_frozen_credentials()

    def _client_in(self, region: str, signs: bool) -> Any:
        style = (self._session.get_config_variable("s3") or {}).get("addressing_style")
        config = Config(
            signature_version="s3v4" if signs else UNSIGNED,
            retries={"total_max_attempts": 1, "mode": "standard"},
            connect_timeout=downloads.CONNECT_SECONDS,
            read_timeout=downloads.READ_SECONDS,
            max_pool_connections=downloads.CONNECTIONS,
            proxies=downloads.proxies_for(self._server) if self._server else None,
            ignore_configured_endpoint_urls=True,
            # Many other servers refuse the newer checksums. Content-MD5 guards each body instead.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3={
                "addressing_style": "path" if self._server and style != "virtual" else "virtual",
                "payload_signing_enabled": False,
            },
        )
        client = self._session.create_client(
            "s3", region, endpoint_url=self._server, verify=self._certificates, config=config
        )
        client.meta.events.register("before-sign.s3", self._set_headers)
        return client

    def _set_headers(self, request: AWSRequest, **_: Any) -> None:
        # Waiting for "100 Continue" costs each upload a round trip, or a second if none comes.
        del request.headers["Expect"]
        for name, value in self._headers.items():
            request.headers[name] = value

    def _real_region(self, guess: str) -> str:
        """Ask for the bucket's region. Amazon names it in a refusal too, so no key is needed."""
        try:
            answer = self._client_in(guess, False).head_bucket(Bucket=self._bucket)[
                "ResponseMetadata"
            ]
        except exceptions.ClientError as error:
            answer = error.response["ResponseMetadata"]
            if "x-amz-bucket-region" not in answer["HTTPHeaders"]:
                raise
        return answer["HTTPHeaders"].get("x-amz-bucket-region", guess)


class S3Bucket(Bucket[_Client]):
    scheme = "s3"
    unsigned_variable = "AWS_NO_SIGN_REQUEST"
    payer_setting = "AWS_REQUEST_PAYER=requester"

    def __init__(self, name: str) -> None:
        configured = any(map(os.environ.get, _CREDENTIAL_VARIABLES))
        super().__init__(name, configured or os.path.isdir(os.path.expanduser("~/.aws")))

    def _find_credentials(self) -> Any:
        with _credential_errors():
            session = _new_session()
            return session if session.get_credentials() else None

    def _connect(self, credentials: Any) -> _Client:
        try:
            return _Client(self.name, credentials)
        except exceptions.ParamValidationError as error:  # no bucket can have this name
            raise self._missing("") from error
        except (UsageError, *_NO_ANSWER):
            raise
        except (exceptions.BotoCoreError, ValueError, OSError) as error:
            raise UsageError(f"Cannot connect to {self.uri} ({one_line(error)}).") from error

    def _translate(self, error: Exception) -> Exception:
        if isinstance(error, _BadCredentials):
            return self._bad_credentials(error)
        if isinstance(error, _NO_ANSWER):
            return Unavailable(one_line(error.__context__ or error))
        if not isinstance(error, exceptions.ClientError):
            return error
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        said = error.response.get("Error", {})
        code = said.get("Code") or ""
        if code == "InvalidObjectState":
            return Refused(403, "the object is archived; restore it first")
        if code in _EXPIRED:
            return Expired(status, code)
        if code == "RequestTimeTooSkewed":
            return OutageError(f"This machine's clock is too far from that of {self.uri}: set it.")
        # A server that is starting up may not know its buckets yet.
        if code in _PASSING or (code == "NoSuchBucket" and self._has_answered):
            status = 503
        detail = (said.get("Message") or "") if code in ("", str(status)) else code
        return Refused(403 if code in _WRONG_KEYS else status, detail)

    def _call(self, operation: str, key: str, **arguments: Any) -> Any:
        return self._send(key, lambda client: client.call(operation, Key=key, **arguments))

    def _stat(self, key: str) -> Object:
        found = self._send(key, lambda client: client.head(key))
        changed = email.utils.parsedate_to_datetime(found["LastModified"])
        encoding = found.get("ContentEncoding", "")
        return Object(key, found["ContentLength"], whole_seconds(changed), encoding)

    def _page(self, prefix: str, recursive: bool, most: int, token: str | None) -> Page:
        query = {"Prefix": prefix, "MaxKeys": most}
        query |= {} if recursive else {"Delimiter": "/"}
        query |= {"ContinuationToken": token} if token else {}

        def ask(client: _Client) -> Any:
            page = client.call("list_objects_v2", **query)
            if page.keys() == {"ResponseMetadata"}:
                raise Unavailable("its answer is not a listing")
            return page

        page = self._send("", ask)
        objects = [
            Object(o["Key"], o["Size"], whole_seconds(datetime.fromisoformat(o["LastModified"])))
            for o in page.get("Contents", [])
        ]
        prefixes = [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        more = page.get("IsTruncated")
        return Page(objects, prefixes, page.get("NextContinuationToken", "") if more else None)

    def write(self, key: str, source: pa.NativeFile) -> None:
        def upload(part: Mapping[str, Any], start: int, length: int) -> str:
            body = _with_digest(source.read_at(length, start))
            return self._call("upload_part", key, **part, **body)["ETag"]

        if source.size() <= _UPLOAD_PART:
            self._call("put_object", key, **_with_digest(source.read_at(source.size(), 0)))
        else:
            self._in_parts(key, source.size(), _UPLOAD_PART, upload)

    def _copy(self, source: Object, key: str) -> None:
        origin = {"Bucket": self.name, "Key": source.key}

        def copy(part: Mapping[str, Any], start: int, length: int) -> str:
            span = f"bytes={start}-{start + length - 1}"
            done = self._call(
                "upload_part_copy", key, **part, CopySource=origin, CopySourceRange=span
            )
            return done["CopyPartResult"]["ETag"]

        if source.size <= _COPY_PART:
            self._call("copy_object", key, CopySource=origin)
        else:
            self._in_parts(key, source.size, _COPY_PART, copy)

    def _in_parts(self, key: str, size: int, part: int, put: PutPart) -> None:
        """Upload in parts. `put(arguments, start, length)` sends one, and returns its ETag."""
        part = max(part, -(-size // _MOST_PARTS))
        # The store forgets an upload once it is complete, also if we never got that answer.
        with contextlib.suppress(FileNotFoundError):
            return self._upload(key, size, part, put)
        self._upload(key, size, part, put)

    def _upload(self, key: str, size: int, part: int, put: PutPart) -> None:
        upload = {"UploadId": self._call("create_multipart_upload", key)["UploadId"]}

        def send(start: int) -> dict[str, Any]:
            number = {"PartNumber": start // part + 1}
            return {**number, "ETag": put(upload | number, start, min(part, size - start))}

        try:
            parts = in_parallel(send, range(0, size, part), threads=4)
            self._call("complete_multipart_upload", key, **upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with contextlib.suppress(OSError, OutageError), single_try():  # parts cost money
                self._call("abort_multipart_upload", key, **upload)
            raise

    def _delete(self, key: str) -> None:
        self._call("delete_object", key)


def _with_digest(body: bytes) -> dict[str, Any]:
    digest = hashlib.md5(body, usedforsecurity=False).digest()
    return {"Body": body, "ContentMD5": base64.b64encode(digest).decode()}


def _new_session() -> botocore.session.Session:
    """Make a session that reads the user's settings anew, but not S3's large description."""
    session = botocore.session.Session()
    session.register_component("data_loader", _data_loader())
    return session


@functools.cache
def _data_loader() -> Any:
    return botocore.session.Session().get_component("data_loader")


def _configured_server(session: botocore.session.Session) -> str | None:
    """Return the server that stands in for Amazon's, from where botocore would take it."""
    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    profile, services = session.get_scoped_config(), session.full_config.get("services", {})
    server = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not server and (section := profile.get("services")):
        if section not in services:
            raise UsageError(f"The AWS config file has no section [services {section}].")
        server = services[section].get("s3", {}).get("endpoint_url")
    server = server or profile.get("endpoint_url")
    return downloads.with_scheme(server, "https") if server else None


@contextlib.contextmanager
def _credential_errors() -> Iterator[None]:
    """Sort the failures of Amazon's credential chain into those that may pass and the user's."""
    try:
        yield
    except (*_NO_ANSWER, exceptions.CredentialRetrievalError) as error:
        raise Unavailable(one_line(error)) from error
    except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError) as error:
        raise _BadCredentials(error) from error
