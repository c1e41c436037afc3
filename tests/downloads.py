"""A TFDS builder that downloads from a loopback server, which the test starts."""

import contextlib
import http.server
import threading
from pathlib import Path

import numpy as np

from tests.tfds_builders import encode, tfds

# Grey level n has label n % 2.
LEVELS = bytes(range(40))


@contextlib.contextmanager
def serving(files):
    """Serves a dict from paths to bytes. Gives the address and the list of paths asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


class LoopbackGreys(tfds.core.GeneratorBasedBuilder):
    """Flat images, one for each byte of the file at `URL`."""

    VERSION = tfds.core.Version("1.0.0")
    URL = None

    def _info(self):
        label = tfds.features.ClassLabel(names=["even", "odd"])
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(dl_manager.download(self.URL))}

    def _generate_examples(self, path):
        for level in Path(path).read_bytes():
            yield level, {"image": encode(np.full((4, 4, 3), level, np.uint8)), "label": level % 2}


class ManualGreys(LoopbackGreys):
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir should contain levels.bin."

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(dl_manager.manual_dir / "levels.bin")}
