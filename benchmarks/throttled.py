"""A web server on loopback with a limited bandwidth, which all its connections share.

python benchmarks/throttled.py FOLDER [BYTES_A_SECOND]    (prints its port)

It runs in a process of its own. Idle time earns no credit, as on a real link.
"""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import urlopen


@dataclass
class Server:
    url: str

    def limit(self, bytes_a_second: float, halve_after: float = float("inf")) -> None:
        """Sets the bandwidth, which halves once `halve_after` more bytes have been sent."""
        urlopen(f"{self.url}/.limit/{bytes_a_second}/{halve_after}").close()

    def act_as_bucket(self) -> None:
        """Each request then takes 30 ms, and each connection carries 100 MB a second."""
        urlopen(f"{self.url}/.bucket").close()

    def counts(self) -> tuple[int, int]:
        """The requests for files' bytes so far, and those bytes."""
        with urlopen(f"{self.url}/.counts") as answer:
            requests, size = map(int, answer.read().split())
        return requests, size


@contextmanager
def serving(folder: Path) -> Iterator[Server]:
    command = [sys.executable, __file__, str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Server(f"http://127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.kill()


def bucket_seconds(size: int) -> float:
    """How long the modelled bucket takes over one request."""
    return 0.03 + size / 100e6


class _Link:
    rate = halve_after = float("inf")
    free_at = 0.0
    is_bucket = False
    requests = size = 0
    lock = threading.Lock()

    def carry(self, count: int) -> None:
        with self.lock:
            self.halve_after -= count
            rate = self.rate / 2 if self.halve_after < 0 else self.rate
            done = self.free_at = max(self.free_at, time.monotonic()) + count / rate
            self.requests, self.size = self.requests + 1, self.size + count
        time.sleep(max(done - time.monotonic(), self.is_bucket * bucket_seconds(count)))


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    link = _Link()

    def do_GET(self) -> None:
        if self.path.startswith("/.limit/"):
            self.link.rate, self.link.halve_after = map(float, self.path.split("/")[2:])
            return self._send(200, memoryview(b""), {})
        if self.path in ("/.bucket", "/.counts"):
            self.link.is_bucket |= self.path == "/.bucket"
            counts = f"{self.link.requests} {self.link.size}".encode()
            return self._send(200, memoryview(counts), {}, carried=False)
        if not (path := Path(self.translate_path(self.path))).is_file():
            return super().do_GET()
        content = _content(path)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            part = {"Content-Range": f"bytes {asked[1]}-{asked[2]}/{len(content)}"}
            return self._send(206, content[int(asked[1]) : int(asked[2]) + 1], part)
        # Several ranges come one after the other, without the headers that a real server adds.
        if ranges := re.findall(r"(\d+)-(\d+)", self.headers.get("Range", "")):
            parts = b"".join(content[int(first) : int(last) + 1] for first, last in ranges)
            return self._send(206, memoryview(parts), {})
        return self._send(200, content, {})

    def log_message(self, *arguments: Any) -> None:
        pass

    def _send(
        self, status: int, body: memoryview, headers: dict[str, str], carried: bool = True
    ) -> None:
        if carried:
            self.link.carry(len(body))
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@cache
def _content(path: Path) -> memoryview:
    return memoryview(path.read_bytes())


if __name__ == "__main__":
    _Handler.link.rate = float(sys.argv[2] if len(sys.argv) > 2 else "inf")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=sys.argv[1]))
    print(server.server_port, flush=True)
    server.serve_forever()
