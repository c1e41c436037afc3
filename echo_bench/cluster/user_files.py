"""Finds the user's files and packages that a job needs on another machine."""

import ast
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from echo_bench import catalog, user_code
from echo_bench.cluster.wheel import pin
from echo_bench.echoing.arm import policy_path
from echo_bench.errors import InputError
from echo_bench.training.submissions.file import SPACE_FILE, is_submission


@dataclass
class UserFiles:
    """Files, with all that they import from beside them or name in a string."""

    files: set[Path] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)

    def add(self, path: Path, root: Path | None = None) -> None:
        """Adds a file whose imports are looked up in `root`, by default its own folder."""
        path = Path(os.path.normpath(path.absolute()))
        if path in self.files:
            return
        self.files.add(path)
        if path.suffix != ".py":
            return
        root = root or path.parent
        try:
            tree = ast.parse(catalog.read_text(path), str(path))
        except SyntaxError as error:
            raise user_code.blame(error, path, "Reading the file") from error
        if is_submission(path) and path.with_name(SPACE_FILE).is_file():
            self.add(path.with_name(SPACE_FILE))
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._add_named(policy_path(node.value) or node.value, path)
            for package, found in user_code.imports(node, path, root):
                for file in found:
                    self.add(file, root)
                if package and not found:
                    self.imports.add(package)

    def requirements(self, given: Sequence[str]) -> list[str]:
        """`given`, and the installed version of each other package that the files import."""
        covered = {"echo-bench", *map(_package_name, given)}
        foreign = self.imports - sys.stdlib_module_names - {"echo_bench"}
        providers = metadata.packages_distributions() if foreign else {}
        names = {canonicalize_name(x) for module in foreign for x in providers.get(module, ())}
        for name in sorted(names - covered):
            origin = json.loads(metadata.distribution(name).read_text("direct_url.json") or "{}")
            # Asking an index for a private package's name could fetch a stranger's.
            if origin and metadata.distribution(name).read_text("INSTALLER") != "conda":
                raise InputError(
                    f"The workload imports {name}, which was installed from {origin['url']} and "
                    f"not from an index. Say where hosts find it: --with '{name} @ URL'."
                )
        return [*given, *sorted(filter(None, map(pin, names - covered)))]

    def _add_named(self, text: str, source: Path) -> None:
        # Path.is_file raises on text that cannot be a path, such as a docstring.
        if not Path(text).is_absolute():
            for path in filter(os.path.isfile, (source.parent / text, Path(text))):
                self.add(path)
        elif text.endswith((".py", ".json", ".yaml", ".yml")) and os.path.isfile(text):  # noqa: PTH113
            raise InputError(
                f"{source} names {text}, which is a path on this machine only. "
                f"Write it relative to the file: {os.path.relpath(text, source.parent)}"
            )


def _package_name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement as error:
        raise InputError(
            f"--with {requirement} is not a requirement. Write einops==0.8 or 'NAME @ URL'."
        ) from error
