"""A web server with bad habits, object stores, and a proxy that fails. All are on loopback."""

import contextlib
import functools
import gzip
import http.client
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow.fs as pafs

from support.pictures import encoded, photo

WEED = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[2] / ".tools/bin")


def free_ports(count=1):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def certificate(folder, hosts=()):
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=raydata"]
    request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    valid_for = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in hosts)])
    names = ["-addext", f"subjectAltName={valid_for}", "-keyout", key, "-out", cert]
    subprocess.run(request + names, check=True, capture_output=True)
    return cert, key


@functools.cache
def served_photo(number):
    return encoded(photo(120, 90, seed=number))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)


class _Handler(Handler):
    """/HABIT/NUMBER[/ARGUMENT] serves photo NUMBER with that habit."""

    def do_GET(self):
        site = self.server
        _, habit, number, argument = [*urlsplit(self.path).path.split("/", 3), ""][:4]
        with site.lock:
            site.hits[self.path] += 1
            site.times.append(time.monotonic())
            refusal = site.limit()
            site.peers.add(self.client_address)
            site.agent = self.headers["User-Agent"]
            site.busy += 1
            site.most_busy = max(site.most_busy, site.busy)
        time.sleep(0.1 if habit == "slow" else 0)
        with site.lock:
            site.busy -= 1
        with contextlib.suppress(OSError):
            if refusal is None:
                argument = unquote(argument, "latin-1")  # in which headers are sent
                self.behave(habit, served_photo(int(number)), argument)
            else:
                self.reply(status=429, **refusal)

    def behave(self, habit, body, argument):
        if habit == "status":
            self.reply(status=int(argument))
        elif habit == "busy" and self.server.hits[self.path] == 1:
            self.reply(status=429, Retry_After=argument)
        elif habit == "flaky" and not self.server.recovered:
            self.reply(status=503)
        elif habit == "redirect":
            self.reply(status=302, Location=argument or self.path)
        elif habit == "robots":
            self.reply(body, X_Robots_Tag=argument)
        elif habit == "gzip":
            self.reply(gzip.compress(body), Content_Encoding="gzip")
        elif habit == "bomb":
            self.reply(gzip.compress(bytes(20 << 20)), Content_Encoding="gzip")
        elif habit == "html":
            self.reply(b"<html>Not found</html>")
        elif habit in ("drip", "endless", "cut"):
            self.close_connection = True
            self.reply(body[:100], Content_Length=None if habit == "endless" else len(body))
            for _ in range(0 if habit == "cut" else 200):
                self.wfile.write(b"x" if habit == "drip" else bytes(1 << 16))
                time.sleep(0.05 if habit == "drip" else 0)
        else:
            self.reply(body)


class Site(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.lock, self.hits, self.peers = threading.Lock(), Counter(), set()
        self.busy = self.most_busy = 0
        self.recovered = False
        self.times = []  # of its requests
        self.limit = lambda: None  # or the headers of a 429
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def allow(self, requests, seconds, **headers):
        """Answer so many requests in any stretch of `seconds`, and the rest with a 429."""
        served = deque(maxlen=requests)

        def limit():
            if len(served) == requests and time.monotonic() - served[0] < seconds:
                return headers
            served.append(time.monotonic())

        self.limit = limit

    def handle_error(self, *_):
        pass  # clients hang up on purpose

    def stop(self):
        self.shutdown()
        self.server_close()


class S3:
    """SeaweedFS, with credentials. `environment` points raydata at it. Anyone may read a bucket
    that is named `public`."""

    def __init__(self):
        self.ports = free_ports(8)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports[6]}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": "tests-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self):
        return pafs.S3FileSystem(
            access_key="tests",
            secret_key="tests-secret",
            region="us-east-1",
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            allow_delayed_open=True,  # one request for a small object, not three
            request_timeout=60,  # longer than the wait that `launch` describes
        )

    def start(self, folder):
        self.launch(folder)
        self.wait()

    def launch(self, folder):
        """Call it early: SeaweedFS 4.18 holds every write but the first for 15 seconds after its
        start, and no flag shortens that."""
        self.folder = folder
        keys = [{"accessKey": "tests", "secretKey": "tests-secret"}]
        user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        anyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user, anyone]}))
        names = [f"{n}.port{g}" for n in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
        command = [WEED, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=200", "-master.peers=none"]
        command += [f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)]
        known = subprocess.run([WEED, "server", "-h"], capture_output=True, text=True).stderr
        optional = ("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.port.lance=0")
        command += [flag for flag in optional if flag.partition("=")[0] in known]
        with open(folder / "log", "a") as log:
            bare = {name: value for name, value in os.environ.items() if not name.startswith("AWS")}
            bare["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"  # volumes for each bucket, not seven
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=bare)

    def wait(self):
        wait_for(self._works)

    def _works(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", self.ports[6])).close()
            self.client().create_dir("data")
            with self.client().open_output_stream("data/ready") as stream:
                stream.write(b"yes")
            return True

    def stop(self):
        self.process.kill()
        self.process.wait()

    def upload(self, folder, prefix):
        client = self.client()

        def put(path):
            with client.open_output_stream(f"{prefix}/{path.relative_to(folder)}", None) as stream:
                stream.write(path.read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, (path for path in folder.rglob("*") if path.is_file())))
        return f"s3://{prefix}"


class Gcs:
    """An emulator of Google Cloud Storage, with a bucket named `data`."""

    def __init__(self, folder):
        (self.port,) = free_ports()
        command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
        command += ["--host=127.0.0.1", f"--port={self.port}", "--default-bucket=data"]
        self.process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        wait_for(self._works)

    def _works(self):
        assert self.process.poll() is None
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        self.process.kill()
        self.process.wait()


def s3_error(status, code):
    """An answer for `Proxy.answer`, as long as Amazon's."""
    details = f"<Message>{code}</Message><HostId>{'x' * 200}</HostId>"
    return status, f'<?xml version="1.0"?><Error><Code>{code}</Code>{details}</Error>'.encode()


SLOW_DOWN = s3_error(503, "SlowDown")


class _Relay(Handler):
    def relay(self):
        proxy = self.server
        body = self.read_body()
        request, headers = Request(self.command, unquote(self.path), self.headers), {}
        proxy.requests.append(request)
        if not (answer := proxy.answer(request)):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.target)) as store:
                sent = {name: value for name, value in self.headers.items() if name != "Expect"}
                store.request(self.command, self.path, body, sent)
                response = store.getresponse()
                headers = {name.lower(): value for name, value in response.getheaders()}
                answer = proxy.rewrite(request, response.status, response.read())
        status, content = answer
        headers |= proxy.headers(request)
        if self.command != "HEAD" or "content-length" not in headers:
            headers["content-length"] = len(content)
        if proxy.cut(request):
            content, self.close_connection = content[: len(content) // 2], True
        self.send_response_only(status)
        for name in headers.keys() - {"transfer-encoding", "connection"}:
            self.send_header(name, headers[name])
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def read_body(self):
        """With its chunks' framing, if it has any."""
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        parts, size = [], None
        while size != 0:
            parts.append(self.rfile.readline())
            parts.append(self.rfile.read((size := int(parts[-1], 16)) + 2))
        return b"".join(parts)

    def do_CONNECT(self):
        """Play the host that the client asks for. Nothing is passed on to it."""
        self.send_response_only(200)
        self.end_headers()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.server.tls)
        self.request = context.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Request(NamedTuple):
    method: str
    path: str
    headers: http.client.HTTPMessage


class Proxy(ThreadingHTTPServer):
    """Stands before the store at port `target`, and records its requests. `answer(request)` may
    give a status and a body in the store's place, `rewrite` may change the store's own, and `cut`
    may break one off. `headers(request)` are added to each. With a certificate in `tls`, it can be
    an `https_proxy`."""

    request_queue_size = 512

    def __init__(self, target, tls=None):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.tls = tls
        self.target, self.url = target, f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.requests = []
        self.headers = lambda request: {}
        self.cut = lambda request: False
        self.answer = lambda request: None
        self.rewrite = lambda request, status, body: (status, body)

    def fail_for(self, seconds):
        end = time.monotonic() + seconds
        self.answer = lambda request: SLOW_DOWN if time.monotonic() < end else None

    def handle_error(self, *_):
        pass  # the store is down, so the client's connection is dropped

    def stop(self):
        self.shutdown()
        self.server_close()
