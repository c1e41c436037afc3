"""A web server on loopback that counts what it sends, and fails on request."""

import io
import itertools
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import MappingProxyType


class Server(ThreadingHTTPServer):
    """`faults` gives each request for a file's bytes None, "drop", "cut", "stall" or a status.

    /moved/PATH redirects to /PATH. `withheld` gives a path a status, or a page with some text.
    """

    faults = itertools.repeat(None)
    ranges = listing = True
    withheld = MappingProxyType({})
    sent = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *arguments):
        pass


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_head(self):
        if answer := self.server.withheld.get(self.path):
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(str(answer))))
            self.end_headers()
            return io.BytesIO(str(answer).encode())
        if not self.path.startswith("/moved/"):
            return super().send_head()
        self.send_response(302)
        self.send_header("Location", self.path.removeprefix("/moved"))
        self.send_header("Content-Length", "0")
        return self.end_headers()

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        if not path.is_file() or self.path in server.withheld:
            return super().do_GET() if server.listing else self.send_error(403)
        fault, content = next(server.faults, None), path.read_bytes()
        self.close_connection = fault is not None
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault in ("drop", "stall"):
            return server.over.wait(None if fault == "stall" else 0)
        asked = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(content)}")
            content = content[int(asked[1]) : int(asked[2]) + 1]
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        self.end_headers()
        server.sent += len(content)
        return self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    with Server(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.over = threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()
            thread.join()
