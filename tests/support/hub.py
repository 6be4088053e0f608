"""A local server answers as the Hugging Face Hub does for the dataset `owner/set`."""

import hashlib
import json
import re
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from support.servers import Handler

_PAGE = 3


class Hub(ThreadingHTTPServer):
    """Each folder in `root` is a revision. Files are behind a redirect, as the Hub's are."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.token, self.refusals, self.requests = None, 0, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Handler(Handler):
    def reply(self, body=b"", status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        super().reply(body, status, **headers)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        hub.requests.append(url.path)
        if url.path.startswith("/cdn/"):
            return self.send_file(hub.root / unquote(url.path[5:]))
        found = re.fullmatch(r"(?:/api)?/datasets/owner/set(?:/([\w-]+)/([^/]+)/?(.*))?", url.path)
        if not found or (hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"):
            return self.reply(status=401, X_Error_Code="RepoNotFound")
        route, revision, path = (unquote(part or "") for part in found.groups())
        if not (home := hub.root / (revision or "main")).is_dir():
            return self.reply(status=404, X_Error_Code="RevisionNotFound")
        if route in ("", "revision"):
            return self.reply({"id": "owner/set"})
        if route == "paths-info":
            paths = [home / name for name in parse_qs(body)["paths"]]
            return self.reply([_entry(home, each) for each in paths if each.exists()])
        if not ((home / path).is_dir() if route == "tree" else (home / path).is_file()):
            return self.reply(status=404, X_Error_Code="EntryNotFound")
        if route == "tree":
            return self.send_tree(home, home / path, url)
        if hub.refusals:
            hub.refusals -= 1
            return self.reply(status=429)
        return self.reply(status=302, Location=quote(f"/cdn/{revision}/{path}"))

    do_POST = do_GET

    def send_tree(self, home, folder, url):
        query = parse_qs(url.query)
        is_deep, start = query["recursive"][0].lower() == "true", int(query.get("cursor", [0])[0])
        paths = sorted(folder.rglob("*") if is_deep else folder.iterdir())
        link = (
            f'<{self.server.url}{url.path}?recursive={is_deep}&cursor={start + _PAGE}>; rel="next"'
        )
        more = {"Link": link} if paths[start + _PAGE :] else {}
        self.reply([_entry(home, path) for path in paths[start : start + _PAGE]], **more)

    def send_file(self, path):
        data = path.read_bytes()
        if not (wanted := self.headers["Range"]):
            return self.reply(data)
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        return self.reply(data[first : last + 1], 206 if first < len(data) else 416)


def _entry(home, path):
    data = path.read_bytes() if path.is_file() else b""
    kind, name = "file" if path.is_file() else "directory", str(path.relative_to(home))
    return {"type": kind, "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
