"""Packs a job for hosts that share no files with this machine: code, requirements, user's files."""

import ast
import base64
import contextlib
import gzip
import hashlib
import io
import itertools
import json
import os
import re
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from inspect import getattr_static
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from echo_bench import catalog, user_code
from echo_bench.cluster.engine import Job
from echo_bench.config.request import resolve
from echo_bench.credentials import HIDDEN, is_credential, redacted
from echo_bench.echoing.arm import policy_path
from echo_bench.errors import InputError, format_bytes
from echo_bench.storage.files import write_bytes
from echo_bench.training.submissions.file import SPACE_FILE, is_submission

MAX_BYTES = 500_000_000
_NAME = "echo-bench"
_PACKAGE = Path(catalog.__file__).parent
_WHEEL = b"Wheel-Version: 1.0\nGenerator: echo-bench\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# Hosts get all other extras, since only the data tells which of them a sweep will need.
_ON_REQUEST = ("cuda", "cuda13", "tpu", "tensorboard", "wandb")
_NEVER = ("tensorflow", "test", "peers", "remote-test", "dev", "benchmarks")
# The files and folders in which programs keep credentials, and the keys that any file may hold.
_SECRET_NAME = re.compile(
    r"\.(git|hg|ssh|gnupg|aws|azure|config|kube|docker|sky|boto|s3cfg|pgpass|envrc|env\..*)"
    r"|\.(pypi|npm)rc|[._]netrc|\..*_history|(pip|rclone)\.conf|kaggle\.json|kubeconfig"
    r"|.*\.(env|p12|pfx|jks|keystore|kdbx|tfstate)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.?(secrets?|credentials?|api_?keys)(\..*)?|client_secret.*",
    re.IGNORECASE,
)
_PASS = "The bucket would store that. Have hosts read a variable that --secret NAME sets."
_PRIVATE_KEY = re.compile(
    rb"BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1\w"
    rb'|client-key-data: *\w|"refresh_token": *"\w'
)


def pack(
    job: Job, include: Sequence[str] = (), packages: Sequence[str] = (), extra: str = "tpu"
) -> Job:
    """The job with a bundle of this echo-bench, its requirements and the user's files.

    The files keep their places relative to the working folder, so relative paths stay true.
    `extra` is the one that installs JAX for the hosts' accelerator.
    """
    own = UserFiles()
    shipped = job.study in catalog.WORKLOADS.entries() | catalog.STUDIES.entries()
    study = job.study if shipped else own.send(job.study)
    changes = {key: _with_sent_files(job.setting(key), x, own) for key, x in job.changes.items()}
    for entry in include:
        own.include(entry)
    root = Path(os.path.commonpath([Path.cwd(), *own.files]))
    job = replace(
        job,
        study=study,
        changes=changes,
        folder=Path("files", Path.cwd().relative_to(root)).as_posix(),
        packed=sorted(map(os.path.relpath, own.files)),
        left_out=sorted(map(os.path.relpath, own.left_out)),
    )
    contents = {Path("files", path.relative_to(root)): x for path, x in own.files.items()}
    with _out_of_reach({*own.files, *own.left_out}):
        _rehearse(job, contents)

    wheel_name, wheel = _wheel()
    loggers = (x for x in ("tensorboard", "wandb") if getattr(job.request.config.execution, x))
    lines = [f"./{wheel_name}", *requirements([extra, *loggers]), *own.requirements(packages)]
    listing = "".join(f"{line}\n" for line in dict.fromkeys(lines)).encode()
    contents |= {Path(wheel_name): wheel, Path("requirements.txt"): listing}
    return replace(job, bundle=_archive(contents, job.folder))


@dataclass
class UserFiles:
    """Files, with all that they import from beside them or name in a string, but no credentials."""

    files: dict[Path, bytes] = field(default_factory=dict)
    left_out: set[Path] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    size: int = 0

    def send(self, text: str) -> str:
        """Adds the file that a command line names, if it is one, and returns its name on a host."""
        if not os.path.isfile(given := os.path.expanduser(text)):  # noqa: PTH111, PTH113
            return text
        if _has_secret_name(Path(given)) or not self.add(path := Path(given).resolve()):
            raise InputError(
                f"{text} holds credentials, by its name or content. {_PASS} If it holds none, "
                "rename it."
            )
        return f"./{os.path.relpath(path)}"

    def include(self, entry: str) -> None:
        if (top := Path(entry).expanduser()).is_file():
            self.send(entry)
        elif not top.is_dir():
            raise InputError(f"--include {entry} is not a file or a folder. Check the path.")
        for folder, folders, names in os.walk(top.resolve()):
            for path in (Path(folder, name) for name in (*folders, *names)):
                # Hidden files are where unknown programs keep their credentials.
                if path.name.startswith(".") or (path.is_dir() and path.is_symlink()):
                    self.left_out.add(path)
                elif path.is_file():
                    self.add(path)
            folders[:] = [x for x in folders if not x.startswith((".", "__pycache__"))]
        self.left_out -= set(self.files)

    def add(self, path: Path, root: Path | None = None) -> bool:
        """Whether the file is sent. Its imports are looked up in `root`, by default its folder."""
        path = Path(os.path.normpath(path.absolute()))
        if path in self.files:
            return True
        if not (secret := _has_secret_name(path) or _has_secret_name(path.resolve())):
            self._count(path)
        if secret or _PRIVATE_KEY.search(content := path.read_bytes()):
            self.left_out.add(path)
            return False
        self.files[path] = content
        if path.suffix == ".py":
            self._add_used(path, root or path.parent)
        return True

    def requirements(self, given: Sequence[str]) -> list[str]:
        """`given`, and the installed version of each other package that the files import."""
        foreign = self.imports - sys.stdlib_module_names - {"echo_bench"}
        providers = metadata.packages_distributions() if foreign else {}
        found = {canonicalize_name(x) for module in foreign for x in providers.get(module, ())}
        names = sorted(found - {_NAME, *map(_package_name, given)})
        for name in names:
            origin = json.loads(metadata.distribution(name).read_text("direct_url.json") or "{}")
            # Asking an index for a private package's name could fetch a stranger's.
            if origin and metadata.distribution(name).read_text("INSTALLER") != "conda":
                raise InputError(
                    f"The workload imports {name}, which was installed from "
                    f"{redacted(origin['url'])} and not from an index. "
                    f"Say where hosts find it: --with '{name} @ URL'."
                )
        return [*given, *_pinned(names)]

    def _count(self, path: Path) -> None:
        self.size += (size := path.stat().st_size)
        if self.size > MAX_BYTES:
            raise InputError(
                f"The files to send are over the limit of {format_bytes(MAX_BYTES)}, with the "
                f"{format_bytes(size)} of {path}. Keep data in a bucket."
            )

    def _add_used(self, path: Path, root: Path) -> None:
        try:
            tree = ast.parse(catalog.read_text(path), str(path))
        except SyntaxError as error:
            raise user_code.blame(error, path, "Reading the file") from error
        if is_submission(path) and path.with_name(SPACE_FILE).is_file():
            self.add(path.with_name(SPACE_FILE))
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                if node.value != HIDDEN == redacted(node.value):
                    raise InputError(f"{path}, line {node.lineno}, holds a credential. {_PASS}")
                self._add_named(policy_path(node.value) or node.value, path)
            for package, found in user_code.imports(node, path, root):
                for file in found:
                    self.add(file, root)
                if package and not found:
                    self.imports.add(package)

    def _add_named(self, text: str, source: Path) -> None:
        # Path.is_file raises on text that cannot be a path, such as a docstring.
        for path in filter(os.path.isfile, (source.parent / text, Path(text))):
            if not Path(text).is_absolute():
                self.add(path)
            elif text.endswith((".py", ".json", ".yaml", ".yml")):
                raise InputError(
                    f"{source} names {text}, which is a path on this machine only. "
                    f"Write it relative to the file: {os.path.relpath(text, source.parent)}"
                )


def requirements(requested: Collection[str]) -> list[str]:
    """What echo-bench needs, and the installed version of each. The wheel itself names none."""
    left_out = {*_ON_REQUEST}.difference(requested).union(_NEVER)
    needed = [each for each in _declared(left_out) if each.name != _NAME]
    return [*map(str, needed), *_pinned([each.name for each in needed])]


def _with_sent_files(setting: str, value: object, own: UserFiles) -> object:
    """A setting's value, with the files that it names as a host has them."""
    text = str(value)
    if setting == "arms":
        paths = ((arm, policy_path(arm)) for arm in text.split(","))
        return ",".join(arm.replace(x, own.send(x), 1) if x else arm for arm, x in paths)
    if setting == "space":
        return value if text in catalog.SPACES.entries() else own.send(text)
    # A word such as `adam` stays a word, even beside a file of that name.
    if setting in ("data", "cache") or not re.search("[./]", text):
        return value
    return ",".join(map(own.send, text.split(",") if setting.startswith("grid.") else [text]))


def _has_secret_name(path: Path) -> bool:
    """Judges the folders on the way from the working folder too."""
    names = Path(os.path.relpath(path)).parts
    # A module called `auth` or `token` is code.
    named = path.suffix != ".py" and is_credential(re.sub(r"\W", "_", path.stem))
    return named or any(map(_SECRET_NAME.fullmatch, names))


@contextlib.contextmanager
def _out_of_reach(files: set[Path]) -> Iterator[None]:
    """Meanwhile Python finds none of these as a module, as on a host."""
    path, folders, names = sys.path[:], {x.parent for x in files}, set(map(str, files))
    own = [k for k, x in sys.modules.items() if getattr_static(x, "__file__", None) in names]
    modules = {name: sys.modules.pop(name) for name in own}
    sys.path[:] = [entry for entry in path if Path(entry).resolve() not in folders]
    try:
        yield
    finally:
        sys.path[:] = path
        sys.modules.update(modules)


def _rehearse(job: Job, contents: dict[Path, bytes]) -> None:
    """Loads the study from a copy of the files, as a host will."""
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, job.folder).mkdir(parents=True)
        for name, content in contents.items():
            write_bytes(Path(copy, name), content)
        try:
            with contextlib.chdir(there := Path(copy, job.folder)):
                settings = resolve(job.study, job.changes).config.settings
            # A host would take a folder that it lacks for a name on the hub.
            for model in filter(None, (settings.weights, settings.named.get("tokenizer"))):
                if Path(str(model)).exists() and not (there / str(model)).exists():
                    raise InputError(f"{model} is not among them.")
        except InputError as error:
            cause = str(error).replace(f"{Path(copy, 'files').resolve()}/", "")
            withheld = f" Left out as hidden or credentials: {', '.join(job.left_out)}."
            raise InputError(
                f"The study does not load from the files that hosts would get. {cause} Send what "
                f"is missing with --include.{withheld if job.left_out else ''}"
            ) from error


def _wheel() -> tuple[str, bytes]:
    """The name and content of a wheel of the very files that are running, edits included.

    An installed package has no sources to build from and an index may hold another version, so the
    files are zipped as they are. Equal files give equal bytes.
    """
    version = metadata.version(_NAME)
    files = {
        f"echo_bench/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes()
        for path in _PACKAGE.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    for shipped in (catalog.WORKLOADS, catalog.SPACES, catalog.STUDIES):
        for path in shipped.entries().values():
            files[f"echo_bench/_shipped/{shipped.folder}/{path.name}"] = path.read_bytes()
    info = f"echo_bench-{version}.dist-info"
    description = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {version}\n"
    files |= {f"{info}/METADATA": description.encode(), f"{info}/WHEEL": _WHEEL}
    content, record = io.BytesIO(), ""
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            record += f'"{name}",sha256={checksum.decode()},{len(data)}\n'
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), f"{record}{info}/RECORD,,\n")
    return f"echo_bench-{version}-py3-none-any.whl", content.getvalue()


def _archive(files: dict[Path, bytes], folder: str) -> bytes:
    """A .tar.gz without times or owners, so that equal files give equal bytes."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        entry = tarfile.TarInfo(folder)
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(entry)
        for name, data in sorted(files.items()):
            entry = tarfile.TarInfo(name.as_posix())
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(content.getvalue(), compresslevel=6, mtime=0)


def _declared(left_out: set[str]) -> Iterator[Requirement]:
    # A checkout's installed metadata is as old as its installation.
    if not (_PACKAGE / "_shipped").is_dir():
        project = tomllib.loads((_PACKAGE.parent / "pyproject.toml").read_text())["project"]
        extras = (x for name, x in project["optional-dependencies"].items() if name not in left_out)
        yield from map(Requirement, itertools.chain(project["dependencies"], *extras))
        return
    for requirement in map(Requirement, metadata.requires(_NAME) or ()):
        marker, requirement.marker = requirement.marker, None
        if not marker or not any(marker.evaluate({"extra": extra}) for extra in left_out):
            yield requirement


def _pinned(names: Sequence[str]) -> Iterator[str]:
    """The release of each package that is installed, without a suffix such as +cpu."""
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            yield f"{name}=={Version(metadata.version(name)).public}"


def _package_name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement as error:
        raise InputError(
            f"--with {requirement} is not a requirement. Write einops==0.8 or 'NAME @ URL'."
        ) from error
