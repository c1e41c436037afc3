"""The running echo-bench as a wheel, and the versions of what it needs."""

import base64
import csv
import hashlib
import io
import tomllib
import zipfile
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from echo_bench import catalog
from echo_bench.tuning.environment import installed_version

_NAME = "echo-bench"
_PACKAGE = Path(catalog.__file__).parent
_WHEEL = b"Wheel-Version: 1.0\nGenerator: echo-bench\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel() -> tuple[str, bytes]:
    """The name and content of a wheel of the very files that are running, edits included.

    An installed package has no sources to build from and an index may hold another version, so the
    files are zipped as they are. Equal files give equal bytes.
    """
    version = metadata.version(_NAME)
    stem = f"echo_bench-{version}"
    files = {
        f"echo_bench/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes()
        for path in _PACKAGE.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    for shipped in (catalog.WORKLOADS, catalog.SPACES, catalog.STUDIES):
        for path in shipped.entries().values():
            files[f"echo_bench/_shipped/{shipped.folder}/{path.name}"] = path.read_bytes()
    description = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {version}\n"
    files[f"{stem}.dist-info/METADATA"] = description.encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", content.getvalue()


def requirements(extras: Collection[str]) -> list[str]:
    """What echo-bench needs, and the installed version of each. The wheel itself names none."""
    needed = [each for each in _declared(extras) if each.name != _NAME]
    return [*map(str, needed), *filter(None, (pin(each.name) for each in needed))]


def pin(name: str) -> str | None:
    """A requirement for the installed release of a package, without a suffix such as +cpu."""
    version = installed_version(name)
    return version and f"{name}=={Version(version).public}"


def _declared(extras: Collection[str]) -> Iterator[Requirement]:
    # A checkout's installed metadata is as old as its installation.
    if not (_PACKAGE / "_shipped").is_dir():
        project = tomllib.loads((_PACKAGE.parent / "pyproject.toml").read_text())["project"]
        optional = (text for extra in extras for text in project["optional-dependencies"][extra])
        yield from map(Requirement, (*project["dependencies"], *optional))
        return
    for requirement in map(Requirement, metadata.requires(_NAME) or ()):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate({"extra": extra}) for extra in extras):
            yield requirement


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for name, content in sorted(files.items()):
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        writer.writerow([name, f"sha256={checksum.decode()}", len(content)])
    writer.writerow([own_name, "", ""])
    return text.getvalue().encode()
