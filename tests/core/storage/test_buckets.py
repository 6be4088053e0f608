"""Requests to S3 and Google Cloud Storage, through a proxy that fails on cue."""

import contextlib
import errno
import fcntl
import functools
import gzip
import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from unittest import mock

import botocore.session
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.cloud.storage import Client
from support.checks import decoded, listed, reasons
from support.films import film
from support.layouts import archive
from support.pictures import encoded, photo, put
from support.servers import SLOW_DOWN, Gcs, Proxy, certificate, s3_error, wait_for

import raydata
from raydata import ImageFolder
from raydata.cli.main import main
from raydata.core import storage
from raydata.core.errors import OutageError, UsageError
from raydata.core.storage import retries
from raydata.core.storage import s3 as s3_protocol
from raydata.decoders.images import ImageDecoder
from raydata.pipeline.request import Request
from raydata.sources.listing import as_records
from raydata.store import lock
from raydata.store.folder import LOCK, DatasetFolder

PATIENCE = "RAYDATA_STORE_RETRY_SECONDS"
GRANTED = 200, b'{"access_token": "granted", "expires_in": 3600}'
only_s3 = pytest.mark.parametrize("scheme", ["s3"])
only_gs = pytest.mark.parametrize("scheme", ["gs"])


@pytest.fixture(scope="module")
def gcs(tmp_path_factory):
    server = Gcs(tmp_path_factory.mktemp("gcs"))
    yield server
    server.stop()


@pytest.fixture(params=["s3", "gs"])
def scheme(request):
    return request.param


@pytest.fixture
def proxy(request, scheme, monkeypatch):
    server = request.getfixturevalue("s3" if scheme == "s3" else "gcs")
    running = Proxy(server.ports[6] if scheme == "s3" else server.port)
    monkeypatch.setenv(PATIENCE, "20")
    monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", running.url)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    yield running
    running.stop()


@pytest.fixture
def folder(scheme, proxy):
    return DatasetFolder(f"{scheme}://data/{uuid.uuid4().hex} é+%41")


@pytest.fixture
def quick_lease(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_DEAD_AFTER_SECONDS", 1)
    monkeypatch.setattr(retries, "_LONGEST_WAIT", 0.1)  # an outage's end is noticed at once


def put_photos(folder, count=4):
    data = encoded(photo(16, 16))
    for n in range(count):
        folder.write(f"cat/{n}.jpg", data)


def every_operation(folder):
    """Each with what it should give, if they are run in order."""
    path = folder.path("a/b/one")
    return [
        (lambda: folder.write("a/b/one", b"0123456789"), None),
        (lambda: folder.write("a/empty", b""), None),
        (lambda: storage.check_bucket(folder.uri), None),
        (lambda: storage.read_bytes(path), b"0123456789"),
        (lambda: storage.read_sized(folder.path("a/empty"), 0), b""),
        (lambda: storage.open_file(path).read_at(1, 7), b"7"),
        (lambda: storage.open_file(path).read_at(50, 8), b"89"),
        (lambda: storage.info(path).size, 10),
        (lambda: folder.read_json("absent"), None),
        (lambda: (folder.exists("a"), folder.exists("a/b/on")), (True, False)),
        (lambda: folder.names("a"), ["b", "empty"]),
        (lambda: folder.move("a/b/one", "c/two"), None),
        (lambda: folder.files(), ["a/empty", "c/two"]),
        (lambda: folder.delete("a"), None),
        (lambda: folder.names(), ["c"]),
    ]


@pytest.mark.parametrize("trouble", ["throttled", "answer lost", "cut short"])
def test_every_request_is_tried_again(folder, proxy, trouble, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WAIT", 0.005)
    tries = {}

    def first_try(request):
        tries[request[:2]] = not tries.get(request[:2])
        return tries[request[:2]]

    if trouble == "throttled":
        proxy.answer = lambda request: SLOW_DOWN if first_try(request) else None
    elif trouble == "cut short":
        proxy.cut = first_try
    else:  # the store has done the work, and the client does not know
        proxy.rewrite = lambda request, *answer: (502, b"") if first_try(request) else answer
    for operation, wanted in every_operation(folder):
        assert operation() == wanted
    # Many servers refuse Amazon's newer checksums, and many accounts lack storage.buckets.get.
    assert not [name for r in proxy.requests for name in r.headers if "checksum" in name.lower()]
    assert "/storage/v1/b/data" not in {r.path.partition("?")[0] for r in proxy.requests}


def test_a_store_that_stays_down_is_one_clear_error_after_one_wait(folder, proxy, monkeypatch):
    monkeypatch.setenv(PATIENCE, "1")
    pq.write_table(pa.table({"a": [1]}), table := pa.BufferOutputStream())
    folder.write("table", table.getvalue())
    opened, start = storage.open_file(folder.path("table")), time.monotonic()
    proxy.requests.clear()
    proxy.fail_for(600)
    with pytest.raises(OutageError, match=f"after 1 seconds .HTTP 503.*{PATIENCE}"):
        opened.read_at(1, 0)
    assert time.monotonic() - start >= 1 and 4 <= len(proxy.requests) <= 7  # it backs off
    for operation, _ in [*every_operation(folder), (lambda: pq.ParquetFile(opened), None)]:
        with pytest.raises(OutageError):
            operation()
    assert time.monotonic() - start < 8
    proxy.fail_for(0)
    assert pq.read_table(opened)["a"].to_pylist() == [1]


@only_s3
def test_an_error_or_ctrl_c_does_not_wait_for_other_threads_retries(folder, proxy):
    proxy.fail_for(600)

    def read(number):
        if number == 0:
            wait_for(lambda: proxy.requests)
            raise KeyboardInterrupt
        return folder.read_json("a")

    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        storage.in_parallel(read, range(40))
    assert time.monotonic() - start < 10


def test_a_move_can_be_repeated_after_a_kill_at_any_request(folder, proxy, tmp_path):
    for last in range(6):
        folder.write("old", b"new data")
        folder.write("new", b"replaced")
        count = itertools.count()
        proxy.answer = lambda _, count=count, last=last: SLOW_DOWN if next(count) >= last else None
        with mock.patch.dict(os.environ, {PATIENCE: "0"}), contextlib.suppress(OutageError):
            folder.move("old", "new")
        proxy.reset()
        folder.move("old", "new")
        assert folder.files() == ["new"] and storage.read_bytes(folder.path("new")) == b"new data"
    for place in (folder, storage.Folder(str(tmp_path))):
        place.write("old", b"data")
        for old in ("old", "old", "new"):
            place.move(old, "new")
        assert place.files() == ["new"]
        with pytest.raises(FileNotFoundError):
            place.move("old", "other")


@only_s3
def test_large_objects_are_sent_and_moved_in_parts_and_never_appear_in_part(
    folder, proxy, monkeypatch
):
    monkeypatch.setattr(s3_protocol, "_UPLOAD_PART", 5 << 20)
    monkeypatch.setattr(s3_protocol, "_COPY_PART", 5 << 20)
    data = random.Random(0).randbytes(11 << 20)
    proxy.answer = lambda request: SLOW_DOWN if "partNumber=3" in request.path else None
    with mock.patch.dict(os.environ, {PATIENCE: "0"}), pytest.raises(OutageError):
        folder.write("old", data)
    assert folder.files() == [] and "DELETE" in [request.method for request in proxy.requests]

    def as_amazon_past_5_gb(request):
        whole = "x-amz-copy-source" in request.headers and "partNumber" not in request.path
        return s3_error(400, "InvalidRequest") if whole else None

    posts = itertools.count(1)  # the second completes the upload, and its answer is lost
    proxy.answer = as_amazon_past_5_gb
    proxy.rewrite = lambda request, *answer: (
        s3_error(200, "InternalError") if request.method == "POST" and next(posts) == 2 else answer
    )
    folder.write("old", data)
    folder.move("old", "new")
    assert folder.files() == ["new"] and storage.read_bytes(folder.path("new")) == data


def test_a_folder_with_no_file_in_it_does_not_exist(folder):
    folder.write("marked/", b"")  # as a console's "Create folder" does
    for name in ("a/b/moved", "a/c/deleted", "a/d/e/deleted"):
        folder.write(name, b"x")
    folder.move("a/b/moved", "kept")
    folder.delete("a/c/deleted")
    folder.delete("a/d")
    assert folder.names() == folder.files() == ["kept"]
    assert not any(map(folder.exists, ("a", "a/b", "a/c", "a/d", "marked")))


def test_a_source_image_costs_one_request_and_an_odd_object_one_row(scheme, folder, proxy):
    put_photos(folder, 6)
    proxy.rewrite = lambda _, status, body: (status, body.replace(b"cat/1.jpg", b"cat//1.jpg"))
    source = ImageFolder(folder.uri)
    references = [
        r for t in Request(source, {}, None, {}).listing.references() for r in as_records(t)
    ]
    folder.delete("cat/2.jpg")
    folder.write("cat/3.jpg", encoded(photo(32, 32)))
    proxy.answer = lambda r: s3_error(403, "InvalidObjectState") if "4.jpg" in r.path else None
    proxy.requests.clear()
    fetched = {
        references[at].key: got for at, got in ImageDecoder({}, source.paths).fetch(references)
    }
    assert reasons(fetched) == {
        "cat//1.jpg": "unreadable",
        "cat/2.jpg": "missing",
        "cat/3.jpg": "changed",
        "cat/4.jpg": "unreadable",
    }
    assert scheme == "gs" or "archived" in fetched["cat/4.jpg"].message
    assert [request.method for request in proxy.requests if ".jpg" in request.path] == ["GET"] * 5


@only_s3
def test_revoked_credentials_stop_a_run_and_fail_no_input(folder, proxy):
    put_photos(folder)
    proxy.answer = lambda request: (
        s3_error(403, "AccessDenied") if any(".jpg" in r.path for r in proxy.requests) else None
    )
    proxy.requests.clear()
    with pytest.raises(OutageError, match="was denied"):
        decoded(ImageFolder(folder.uri))


@only_s3
def test_credentials_come_from_a_profile_and_a_public_bucket_needs_none(
    s3, proxy, photos, tmp_path, monkeypatch
):
    s3.client().create_dir("public")
    public, private = (s3.upload(photos / "cat", f"{name}/cats") for name in ("public", "data"))
    for name in {*s3_protocol._CREDENTIAL_VARIABLES, "AWS_SECRET_ACCESS_KEY"}:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    with mock.patch("botocore.session.Session.get_credentials", side_effect=AssertionError):
        results = decoded(ImageFolder(public), size=8)
    assert len(results) == 40 and not reasons(results)
    assert not any("Authorization" in request.headers for request in proxy.requests)
    with pytest.raises(UsageError, match="check the credentials"):
        listed(ImageFolder(private))
    (tmp_path / ".aws").mkdir()
    keys = "aws_access_key_id = tests\naws_secret_access_key = tests-secret\n"
    (tmp_path / ".aws/credentials").write_text(f"[work]\n{keys}")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert len(listed(ImageFolder(private))) == 40


@pytest.fixture
def no_keys(proxy, tmp_path, monkeypatch):
    """Gives an empty ~/.aws."""
    for name in {*s3_protocol._CREDENTIAL_VARIABLES, "AWS_SECRET_ACCESS_KEY"}:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


@only_s3
def test_a_search_for_credentials_that_fails_is_made_again(folder, proxy, no_keys, monkeypatch):
    """The proxy also plays the metadata service of an instance."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.url)
    keys = {"AccessKeyId": "tests", "SecretAccessKey": "tests-secret", "Token": ""}
    role = json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"}).encode()
    failures = 0

    def metadata(request):
        nonlocal failures
        if request.path == "/latest/api/token":
            return 200, b"token"
        if request.path.endswith("/security-credentials/"):
            failures -= 1
            return (500, b"") if failures >= 0 else (200, b"role")
        return (200, role) if request.path.startswith("/latest/") else None

    proxy.answer, failures = metadata, 1
    folder.write("a", b"data")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "")  # for a new client
    monkeypatch.setattr("raydata.core.storage.bucket._LOOKUP_SECONDS", 0)
    failures = 100
    with pytest.raises(UsageError, match="none were found"):
        storage.check_bucket(folder.uri)
    failures = 0
    assert storage.read_bytes(folder.path("a")) == b"data"


@only_s3
@pytest.mark.parametrize(
    "config",
    [
        "[default]\nendpoint_url = {url}",
        "[default]\nendpoint_url = {dead}\nservices = a\n[services a]\ns3 =\n endpoint_url = {url}",
        "[default]\nendpoint_url = {url}\nservices = a\n[services a]\nsts =\n region = x",
    ],
)
def test_the_server_in_the_aws_config_file_is_used(folder, proxy, config, tmp_path, monkeypatch):
    path = put(tmp_path / "config", config.format(url=proxy.url, dead="http://127.0.0.1:9"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(path))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    session = botocore.session.Session()
    assert s3_protocol._configured_server(session) == proxy.url  # before anything is sent
    assert session.create_client("s3").meta.endpoint_url == proxy.url
    folder.write("a", b"data")
    assert storage.read_bytes(folder.path("a")) == b"data" and len(proxy.requests) == 2
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    assert s3_protocol._configured_server(botocore.session.Session()) is None


@only_s3
@pytest.mark.parametrize(
    "answer, cause",
    [
        (s3_error(400, "ExpiredToken"), "have expired"),
        (s3_error(403, "RequestTimeTooSkewed"), "clock"),
    ],
)
def test_an_expired_token_or_a_wrong_clock_is_named_at_once(folder, proxy, answer, cause):
    proxy.answer = lambda request: answer
    for operation, _ in every_operation(folder):
        with pytest.raises(OutageError, match=cause):
            operation()
    assert len(proxy.requests) <= 4 * len(every_operation(folder))


@only_s3
def test_keys_that_a_tool_renews_in_their_file_are_picked_up(folder, proxy, no_keys):
    keys = "[default]\naws_access_key_id = tests\naws_secret_access_key = tests-secret\n"
    put(no_keys / "credentials", f"{keys}aws_session_token = old\n")

    def expire(request):
        if request.headers["X-Amz-Security-Token"] == "old":
            put(no_keys / "credentials", keys)
            return s3_error(400, "ExpiredToken")

    proxy.answer = expire
    folder.write("a", b"data")
    assert folder.files() == ["a"]


@only_s3
def test_a_public_bucket_is_read_in_spite_of_keys_and_a_private_one_with_them(
    s3, folder, proxy, tmp_path, monkeypatch
):
    s3.client().create_dir("public")
    public = s3.upload(put(tmp_path / "a", b"data").parent, "public/open")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "for another store")
    with pytest.raises(UsageError, match="AWS_NO_SIGN_REQUEST=YES"):
        storage.check_bucket(public)
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    proxy.answer = lambda r: s3_error(403, "AccessDenied") if "closed" in r.path else None
    with pytest.raises(PermissionError):
        storage.read_bytes(f"{public}/closed")
    assert storage.read_bytes(f"{public}/a") == b"data"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tests-secret")
    folder.write("a", b"private")
    assert storage.worker_environment() == {"AWS_NO_SIGN_REQUEST": "YES", PATIENCE: "20"}


@pytest.fixture
def google_key(proxy, tmp_path, monkeypatch):
    """A service account, which asks the proxy for its token."""
    account = {"type": "service_account", "client_email": "a@b.test", "project_id": "p"}
    account |= {"private_key": rsa_key(), "token_uri": f"{proxy.url}/token"}
    path = put(tmp_path / "key.json", json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))


@functools.cache
def rsa_key():
    return subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True).stdout


def test_the_requester_pays_only_when_asked_to(scheme, folder, proxy, google_key, monkeypatch):
    missing = {"error": {"message": "Bucket is a requester pays bucket but no user project"}}
    refusal = (
        s3_error(403, "AccessDenied") if scheme == "s3" else (400, json.dumps(missing).encode())
    )

    def charge(request):
        if request.path == "/token":
            return GRANTED
        signed = "x-amz-request-payer" in (request.headers["Authorization"] or "")
        agreed = signed and request.headers["x-amz-request-payer"] == "requester"
        return None if agreed or "userProject=mine" in request.path else refusal

    proxy.answer = charge
    variable = "AWS_REQUEST_PAYER" if scheme == "s3" else "GS_USER_PROJECT"
    with pytest.raises(UsageError, match=f"requester pays needs {variable}="):
        storage.check_bucket(folder.uri)
    monkeypatch.setenv(variable, "requester" if scheme == "s3" else "mine")
    for operation, wanted in every_operation(folder):
        assert operation() == wanted


@only_gs
@pytest.mark.parametrize(
    "token, cause",
    [(GRANTED, "have expired"), ((400, b'{"error": "invalid_grant"}'), "invalid_grant")],
)
def test_a_google_login_that_ran_out_is_named_and_a_public_bucket_needs_none(
    folder, proxy, google_key, token, cause, monkeypatch
):
    def refuse_tokens(request):
        if request.path == "/token":
            return token
        return (401, b"") if request.headers["Authorization"] else None

    proxy.answer = refuse_tokens
    with pytest.raises(raydata.RaydataError, match=f"{cause}.*GS_NO_SIGN_REQUEST=YES"):
        folder.files()
    monkeypatch.setenv("GS_NO_SIGN_REQUEST", "YES")
    before = dict(os.environ)
    assert folder.files() == [] and os.environ == before


def put_gzipped(scheme, proxy, uri, stored):
    """Store an object with Content-Encoding: gzip, through the store's own library."""
    key = uri.split("/", 3)[3]
    if scheme == "s3":
        client = botocore.session.Session().create_client("s3")
        client.put_object(Bucket="data", Key=key, Body=stored, ContentEncoding="gzip")
    else:
        blob = Client.create_anonymous_client().bucket("data").blob(key)
        blob.content_encoding = "gzip"
        blob.upload_from_string(stored)
        # Google sends this header with a download, and the emulator does not.
        proxy.headers = lambda r: {"content-encoding": "gzip"} if "alt=media" in r.path else {}


def test_an_object_that_is_stored_gzipped_gives_its_content(scheme, folder, proxy, tmp_path):
    picture = encoded(photo(16, 16))
    put(tmp_path / "photos/cat/a.jpg", picture)
    put(tmp_path / "photos/metadata.csv", "file_name,label\ncat/a.jpg,tabby\n")
    film(tmp_path / "videos/a/x.mp4", 40)
    for name in ("a.tar", "a.zip"):
        archive(tmp_path / name, {"cat/a.jpg": picture, "dog/b.jpg": picture})
    for name in storage.Folder(str(tmp_path)).files():
        put_gzipped(scheme, proxy, folder.path(name), gzip.compress((tmp_path / name).read_bytes()))
    sources = dict.fromkeys(("photos", "a.tar", "a.zip"), ImageFolder)
    for name, source in {**sources, "videos": raydata.VideoFolder}.items():
        remote = decoded(source(folder.path(name)), size=16)
        assert remote == decoded(source(tmp_path / name), size=16) and not reasons(remote)

    noise = random.Random(0).randbytes(1000)  # which gzip makes longer
    packed = gzip.compress(noise)
    for name, stored in {"noise": packed, "a.csv.gz": packed, "bad/a.jpg": packed[:-9]}.items():
        put_gzipped(scheme, proxy, folder.path(name), stored)
    path = folder.path("noise")
    file = storage.open_file(path)
    assert (file.size(), file.read_at(10, 500)) == (1000, noise[500:510])
    assert storage.read_bytes(path) == storage.read_sized(path, 1000) == noise
    assert storage.read_listed(path, len(packed), 10) == noise[:11]
    assert storage.read_bytes(folder.path("a.csv.gz")) == packed
    assert reasons(decoded(ImageFolder(folder.path("bad")))) == {"a.jpg": "unreadable"}


@only_s3
def test_a_listing_may_come_in_any_order_but_not_in_part(folder, proxy):
    put_photos(folder)
    wanted = listed(ImageFolder(folder.uri))

    def backwards(_, status, body):
        entries = re.findall(b"<Contents>.*?</Contents>", body)
        return status, body.replace(b"".join(entries), b"".join(reversed(entries)))

    proxy.rewrite = backwards
    assert [name for name, _ in storage.objects(folder.uri)][0] == "cat/3.jpg"
    assert listed(ImageFolder(folder.uri)) == wanted
    proxy.rewrite = lambda _, status, body: (status, body.replace(b"ted>false", b"ted>true"))
    with pytest.raises(OutageError, match="cuts a listing short"):
        listed(ImageFolder(folder.uri))


@only_gs
def test_an_empty_object_with_a_folders_name_does_not_hide_the_folder(folder):
    put_photos(folder)
    folder.write("cat", b"")
    folder.write("empty", b"")
    assert len(listed(ImageFolder(folder.path("cat")))) == 4
    assert storage.info(folder.path("empty")).is_file


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """An `https_proxy` that plays Amazon and Google. No other host can be looked up."""
    hosts = [f"{b}s3.{r}.amazonaws.com" for b in ("", "*.") for r in ("us-west-2", "eu-south-1")]
    running = Proxy(None, certificate(tmp_path, [*hosts, "storage.googleapis.com"]))
    running.headers = lambda request: {"x-amz-bucket-region": "eu-south-1"}
    running.answer = lambda request: (403, b"") if request.method == "HEAD" else (200, b"data")
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"went past the proxy to {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    settings = {"https_proxy": running.url, "no_proxy": "", "AWS_REGION": "us-west-2"}
    for name, value in {**settings, "HOME": str(tmp_path), PATIENCE: "20"}.items():
        monkeypatch.setenv(name, value)
    yield running
    running.stop()


@pytest.mark.parametrize(
    "bucket, url",
    [
        ("a-b", "a-b.s3.eu-south-1.amazonaws.com/a/../é+%41"),
        ("a.b.c", "s3.eu-south-1.amazonaws.com/a.b.c/a/../é+%41"),
    ],
)
def test_a_bucket_at_amazon_is_reached_in_its_own_region(cloud, bucket, url, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(cloud.tls[0]))
    assert storage.read_bytes(f"s3://{bucket}/a/../é+%41") == b"data"
    cloud.answer = lambda request: (200, b"")
    storage.Folder(f"s3://{bucket}").write("a/../é+%41", b"data")
    assert [request.method for request in cloud.requests] == ["HEAD", "GET", "PUT"]
    for request in cloud.requests[1:]:
        assert request.headers["Host"] + request.path == url
        assert "/eu-south-1/s3/aws4_request" in request.headers["Authorization"]


def test_a_public_bucket_at_google_is_read_without_looking_for_credentials(cloud, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(cloud.tls[0]))
    monkeypatch.setattr("google.auth.default", lambda *_, **__: pytest.fail("looked for them"))
    cloud.answer = lambda request: (200, b"{}")
    assert storage.read_bytes("gs://public/a") == b"{}"
    assert storage.Folder("gs://public").files() == []
    sent = [(r.headers["Host"], r.headers["Authorization"]) for r in cloud.requests]
    assert sent == [("storage.googleapis.com", None)] * 2


@pytest.mark.parametrize("bucket", ["s3://untrusted", "gs://untrusted"])
def test_a_certificate_that_is_not_trusted_is_an_error_at_once(cloud, bucket):
    for operation in (storage.read_bytes, storage.info):
        with pytest.raises(OutageError, match="Cannot trust"):
            operation(f"{bucket}/a")


def test_a_name_that_no_bucket_can_have_is_a_missing_bucket(scheme, proxy):
    with pytest.raises(UsageError, match="does not exist"):
        storage.check_bucket(f"{scheme}://my bucket!/a")


@only_s3
def test_an_empty_answer_is_not_taken_for_an_empty_folder(folder, proxy):
    folder.write("a", b"x")
    count = itertools.count()
    proxy.answer = lambda request: None if next(count) else (200, b"")
    assert folder.files() == ["a"]


@only_gs
def test_a_large_google_object_is_sent_in_parts_and_never_appears_in_part(
    folder, proxy, monkeypatch
):
    monkeypatch.setattr("raydata.core.storage.gcs._UPLOAD_PART", 4 << 20)
    data, puts = random.Random(0).randbytes(9 << 20), itertools.count(1)
    proxy.answer = lambda r: SLOW_DOWN if r.method == "PUT" and next(puts) in (2, 4) else None
    with mock.patch.dict(os.environ, {PATIENCE: "0"}), pytest.raises(OutageError):
        folder.write("shard", data)
    assert folder.files() == []
    folder.write("shard", data)
    assert storage.read_bytes(folder.path("shard")) == data


@only_gs
def test_a_google_service_account_signs_in_once(folder, proxy, google_key):
    def guard(request):
        if request.path == "/token":
            return GRANTED
        return None if request.headers["Authorization"] == "Bearer granted" else (401, b"")

    proxy.answer = guard
    for operation, wanted in every_operation(folder):
        assert operation() == wanted
    assert [request.path for request in proxy.requests].count("/token") == 1


@only_gs
def test_open_google_objects_hold_no_connection_and_are_read_by_range(folder, proxy):
    folder.write("shard", bytes(1 << 20))
    before = psutil.Process().num_fds()
    files = [storage.open_file(folder.path("shard")) for _ in range(30)]
    assert all(file.read_at(10, 100) == bytes(10) for file in files)
    assert psutil.Process().num_fds() <= before + 4
    downloads = [request for request in proxy.requests if "alt=media" in request.path]
    assert [request.headers["Range"] for request in downloads] == ["bytes=100-109"] * 30


def test_a_build_and_training_ride_out_outages(scheme, folder, proxy, quick_lease, photos, shards):
    source = storage.Folder(f"{folder.uri}-photos")
    names = [name for name in storage.Folder(str(photos)).files() if name.startswith("ant/")]
    storage.in_parallel(lambda name: source.write(name, (photos / name).read_bytes()), names, 2)
    count, ends = itertools.count(), [0.0]

    def trouble(request):
        if request.path.partition("?")[0] == "/storage/v1/b/data":
            return 403, b""  # as for an account without storage.buckets.get
        if next(count) in (30, 80):
            ends.append(time.monotonic() + 1.2)  # longer than a lease lasts
        return SLOW_DOWN if time.monotonic() < ends[-1] else None

    proxy.answer = trouble
    options = {"size": 48, "fit": "shortest", "shard_size": 20, "workers": 0}
    summary = raydata.build(ImageFolder(source.uri), folder.uri, **options)
    assert len(ends) == 3 and summary["failures"] == {"empty": 1}
    assert main(["verify", folder.uri]) == 0
    remote, local = raydata.open_dataset(folder.uri), raydata.open_dataset(shards)
    for at in range(0, 40, 7):
        proxy.fail_for(0.5 * (at == 7))
        assert remote[at]["image"].equal(local[at]["image"])


def test_a_lease_outlives_an_outage_that_a_rival_waits_through(folder, proxy, quick_lease):
    with lock.locked(folder) as check:
        reads = itertools.count()

        def down_after_the_rivals_first_look(request):
            if next(reads):
                proxy.fail_for(1.5)

        proxy.answer = down_after_the_rivals_first_look
        with pytest.raises(UsageError, match="Another raydata run"), lock.locked(folder):
            pass
        check()
    assert folder.files() == []


def test_a_lease_is_always_there_while_it_is_renewed(folder, quick_lease, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.002)
    with lock.locked(folder):
        seen = [folder.read_json(LOCK) for _ in range(60)]
    assert all(seen) and len({lease["beat"] for lease in seen}) > 1


@only_s3
def test_a_holder_that_was_cut_off_learns_of_its_successor(folder, proxy, s3, quick_lease):
    with lock.locked(folder) as check:
        proxy.fail_for(1.5)
        time.sleep(1)
        with s3.client().open_output_stream(folder.path(LOCK).removeprefix("s3://")) as lease:
            lease.write(b'{"run": "successor"}')
        with pytest.raises(raydata.RaydataError, match="took over"):
            check()
    assert folder.read_json(LOCK) == {"run": "successor"}


def test_forked_workers_neither_release_a_local_lock_nor_keep_it_alive(tmp_path):
    program = """
import os, sys
from raydata.store import folder, lock
with lock.locked(folder.DatasetFolder(sys.argv[1])):
    if not os.fork():
        os._exit(0)
    os.wait()
    if not os.fork():
        print("forked", flush=True)
    sys.stdin.read()
    os._exit(0)
"""
    out, pipes = DatasetFolder(str(tmp_path)), {"stdin": -1, "stdout": -1}
    with subprocess.Popen([sys.executable, "-c", program, out.uri], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(UsageError, match="Another raydata run"), lock.locked(out):
            pass
        holder.send_signal(signal.SIGKILL)
        holder.wait()
        with lock.locked(out):  # the worker lives on until its input is closed
            pass
    assert out.names() == []


def test_a_file_system_without_locks_gets_a_lease(tmp_path, quick_lease, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "as Lustre does unless it is mounted with flock")

    monkeypatch.setattr(fcntl, "flock", flock)
    out = DatasetFolder(str(tmp_path))
    with lock.locked(out), pytest.raises(UsageError, match="Another raydata run"), lock.locked(out):
        pass
    assert out.files() == []
