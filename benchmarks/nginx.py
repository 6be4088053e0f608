"""nginx on loopback, serving a folder over HTTP and HTTPS. Latency needs its echo module."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from support.servers import certificate, free_ports, wait_for

from benchmarks import inputs

CONFIG = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; master_process off; pid {home}/pid; error_log {home}/log;
events {{ worker_connections 8192; }}
http {{
  access_log off; sendfile on; keepalive_requests 100000; client_body_temp_path {home};
  server {{
    listen 127.0.0.1:{http} backlog=4096; listen 127.0.0.1:{https} ssl backlog=4096;
    ssl_certificate {cert}; ssl_certificate_key {key}; ssl_protocols TLSv1.2 TLSv1.3;
    root {root};
    location ~ ^/after/([0-9.]+)(/.*)$ {{ set $file $2; echo_sleep $1; echo_exec $file; }}
  }}
}}
"""


@contextlib.contextmanager
def serving(root: Path) -> Iterator[tuple[str, str, Path]]:
    """Gives both base URLs and the certificate. /after/SECONDS/PATH answers late."""
    home, (http, https) = inputs.fresh("nginx"), free_ports(2)
    home.mkdir()
    cert, key = certificate(home)
    settings = CONFIG.format(home=home, root=root, http=http, https=https, cert=cert, key=key)
    (home / "conf").write_text(settings)
    server = subprocess.Popen(["nginx", "-c", home / "conf", "-e", home / "log"])
    try:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", https)) == 0, 10)
        yield f"http://127.0.0.1:{http}", f"https://127.0.0.1:{https}", cert
    finally:
        server.kill()
