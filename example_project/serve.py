"""Serves the example site on http://127.0.0.1:8000/ and notes when each request arrives."""

from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import monotonic
from typing import Any

ROOT = Path(__file__).parent / "site"


class Site(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.visits: list[tuple[float, str]] = []


class _Handler(SimpleHTTPRequestHandler):
    server: Site

    def __init__(self, *args: Any) -> None:
        super().__init__(*args, directory=str(ROOT))

    def do_GET(self) -> None:
        self.server.visits.append((monotonic(), self.path))
        self.path = self.path.lower()  # as its robots.txt says, the site ignores case
        super().do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    with Site(8000) as site, suppress(KeyboardInterrupt):
        print(f"Serving {site.origin}/ until Ctrl-C")
        site.serve_forever()
