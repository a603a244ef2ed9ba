"""A real nginx whose ``limit_req`` stands in front of the loopback server."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

from .server import FREE, REFUSED, Visits, serving

PROGRAM = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
RATE = 5

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    log_format visit '$status $msec $request_time';
    access_log off;
    limit_req_zone $binary_remote_addr zone=pages:1m rate=%(rate)dr/s;
    limit_req_status 429;
    server {
        listen %(host)s:%(port)d;
        location = /robots.txt {
            proxy_pass http://%(host)s:%(behind)d;
        }
        location / {
            limit_req zone=pages burst=5 nodelay;
            access_log visits.log visit;
            proxy_pass http://%(host)s:%(behind)d;
        }
    }
}
"""


@contextmanager
def limiting(latency: float) -> Iterator[tuple[int, Visits]]:
    """Like ``serving``, with the visits taken from nginx's own log."""
    assert PROGRAM
    visits: Visits = {}
    with serving(latency) as (behind, _), TemporaryDirectory() as folder:
        with socket.socket() as probe:
            probe.bind((FREE, 0))
            port = probe.getsockname()[1]
        config = Path(folder, "nginx.conf")
        config.write_text(_CONFIG % {"host": FREE, "port": port, "behind": behind, "rate": RATE})
        with subprocess.Popen([PROGRAM, "-p", folder, "-c", config]) as nginx:
            try:
                while not Path(folder, "nginx.pid").exists():  # written once it listens
                    assert nginx.poll() is None, "nginx did not start"
                    sleep(0.01)
                yield port, visits
            finally:
                nginx.terminate()
        for line in Path(folder, "visits.log").read_text().splitlines():
            status, ended_at, seconds = line.split()
            site = FREE if status == "200" else REFUSED
            visits.setdefault(site, []).append(float(ended_at) - float(seconds))
