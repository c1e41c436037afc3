"""The running echo-bench as a wheel, and the versions of what it needs."""

import base64
import csv
import hashlib
import io
import zipfile
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from echo_bench import catalog

_NAME = "echo-bench"
_PACKAGE = Path(catalog.__file__).parent
_WHEEL = b"Wheel-Version: 1.0\nGenerator: echo-bench\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel() -> tuple[str, bytes]:
    """The name and content of a wheel of the very files that are running, edits included.

    An installed package has no sources to build from and an index may hold another version, so the
    files are zipped as they are. Equal files give equal bytes.
    """
    distribution = metadata.distribution(_NAME)
    stem = f"echo_bench-{distribution.version}"
    files = {
        f"echo_bench/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes()
        for path in _PACKAGE.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    for shelf in (catalog.WORKLOADS, catalog.SPACES, catalog.STUDIES):
        for path in shelf.entries().values():
            files[f"echo_bench/_shipped/{shelf.folder}/{path.name}"] = path.read_bytes()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (distribution.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", content.getvalue()


def pins(extras: Collection[str]) -> list[str]:
    """Each of echo-bench's requirements at the version that is installed here."""
    names = {
        requirement.name
        for requirement in map(Requirement, metadata.requires(_NAME) or ())
        if not requirement.marker or any(requirement.marker.evaluate({"extra": x}) for x in extras)
    }
    return sorted(filter(None, map(pin, names - {_NAME})))


def pin(name: str) -> str | None:
    """A requirement for the installed release of a package, without a suffix such as +cpu."""
    try:
        return f"{name}=={Version(metadata.version(name)).public}"
    except metadata.PackageNotFoundError:
        return None


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for name, content in sorted(files.items()):
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        writer.writerow([name, f"sha256={checksum.decode()}", len(content)])
    writer.writerow([own_name, "", ""])
    return text.getvalue().encode()
