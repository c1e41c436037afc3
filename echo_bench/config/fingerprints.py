"""Hashes of the code that a cell's trials depend on.

Comments, docstrings and layout are left out, so tidying a file keeps its studies open.
"""

import ast
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from echo_bench.moved import MOVED
from echo_bench.user_code import parse_with_neighbours

# Built-in workloads that train as their released files do: today's hash, and the released one.
RELEASED_WORKLOADS = {
    "ae4b7a0050038009": "0be33cc5d1d2598e",  # bccd
    "849f0f499905fc36": "abbf48b4ce2615c8",  # cifar10
    "10aa5ed860b9e357": "031107df21ae9dd1",  # coco
    "da2dda9ebcdfa13c": "7e5aa382109a343a",  # digits
    "7272e044ad274801": "33dd2c9637301ab1",  # fashion_mnist
    "866d394f02469b8f": "20a695cc6f1af375",  # flowers
    "ad9441a84c9b04c3": "6658576597db8d54",  # imagenet
    "cfbf06722653b69b": "6961b59afaded5f3",  # text
}
# The built-in models and augmentations, each with the hash of code that computes what the release
# did. After a change that alters no result, put the new hash here; tests/test_promises.py names it.
# With any other hash, the studies that use the module are refused.
RELEASED_BLOCKS = {
    "data.detection.box_augment": "dce5f33bed384e26",
    "data.images.augment": "d79a1967fe72155e",
    "data.images.randaugment": "6912bd75d5d9c506",
    "data.images.shift": "285c87951ed9e419",
    "data.images.whole_crop": "6a4b71ef223c5f28",
    "data.mri.masks": "fa7305fb8087b4d2",
    "data.speech.features": "b54ea0ed8c60ba6d",
    "models.attention": "426847c985e41e6c",
    "models.clicks.dlrm": "39ce6ff39d747f8e",
    "models.clicks.task": "5b4e61f67ebec5cb",
    "models.dense": "9bf9a74e1f824cc0",
    "models.dropout": "6ab38259e44c72a5",
    "models.graphs.network": "e41250c6112d1f4c",
    "models.graphs.task": "57c041a2993aa4fe",
    "models.language": "9d331f66aa5c9578",
    "models.mixup": "6996aeb26d70e327",
    "models.mri.task": "52d38c6f1ab0e08e",
    "models.mri.unet": "cbf919381fbb51f8",
    "models.norm": "755edbd71a6650b8",
    "models.padding": "19e3da1e68c70098",
    "models.pure": "d1a590c17be8d816",
    "models.regression": "653d49b0b9c5528a",
    "models.resnet": "2a0c56dffcca06a3",
    "models.speech.conformer": "42fcc88628d7ed08",
    "models.speech.deepspeech": "8b59693638ab218f",
    "models.speech.norms": "3e11d17001fcbd05",
    "models.speech.recognizer": "89feef907010bcce",
    "models.speech.task": "c7a6bc01dc1478b4",
    "models.ssd.boxes": "51fdadfb4a55bed4",
    "models.ssd.loss": "4d5920d956e6e988",
    "models.ssd.metrics": "aac9dd7ef21b940b",
    "models.ssd.network": "c5b6fdd026240d00",
    "models.ssd.nms": "fbce66c4def4cb9f",
    "models.ssd.task": "d2349bd7be847b2d",
    "models.task": "533fdf72a2ddd484",
    "models.transformer": "3061a6875c713032",
    "models.translation.beam_search": "fc4c4eca0ef29d29",
    "models.translation.network": "59c713721ab0234e",
    "models.translation.task": "429b3b0e3a3fb166",
    "models.variants": "006ef46708766ff3",
    "models.vit": "71f4fce140099e23",
    "models.weights": "c7fefc9f62ecbbb4",
}
# The key of a workload's second hash. Its targets are settings, so a study checks them by value.
WITHOUT_TARGET = "workload_without_target"
# It starts the hash of an object, where that of a file would be.
OF_OBJECT = "object:"
_ALWAYS_USED = ("models.pure", "models.task")
_FIRST_NAMES = {new: old for old, new in MOVED.items()}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def of_workload(path: Path) -> dict[str, str]:
    """Its own code, and those of the built-in blocks that it uses which are not as released."""
    imported = [x for _, tree in parse_with_neighbours(path) for x in _blocks_imported(tree)]
    own = of_source(path)
    return {
        "workload": RELEASED_WORKLOADS.get(own, own),
        "blocks": of_blocks(imported),
        WITHOUT_TARGET: of_source(path, _remove_targets),
    }


def of_blocks(modules: Iterable[str]) -> str:
    """Of these modules and all that they import, the built-in blocks that are not as released."""
    named = (name.removeprefix("echo_bench.") for name in modules)
    used = [*_ALWAYS_USED, *(name for name in named if name in RELEASED_BLOCKS)]
    for name in used:
        used += [x for x in _blocks_imported(_parse_block(name)) if x not in used]
    return "-".join(sorted({of_block(name) for name in set(used)} - set(RELEASED_BLOCKS.values())))


def of_source(path: Path, edit: Callable[[ast.Module], None] | None = None) -> str:
    """A file, with the files beside it that it imports. A moved module counts by its first name."""
    digest = hashlib.sha256()
    for file, tree in parse_with_neighbours(path):
        if edit and file == path:
            edit(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module:
                node.module = _FIRST_NAMES.get(node.module, node.module)
        digest.update(_code(tree))
    return digest.hexdigest()[:16]


def of_block(name: str) -> str:
    """A built-in module without its imports, and without its messages for errors."""
    tree = _parse_block(name)
    tree.body = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise):
            node.exc = node.cause = None
    return hashlib.sha256(_code(tree)).hexdigest()[:16]


def _remove_targets(tree: ast.Module) -> None:
    """Those in `workload = CALL(...)` and in its variants, with constants that only they use."""
    assigned = {ast.unparse(x.targets[0]): x for x in tree.body if isinstance(x, ast.Assign)}
    if "workload" not in assigned or not isinstance(call := assigned["workload"].value, ast.Call):
        return
    removed = [x.value for x in call.keywords if x.arg == "target"]
    call.keywords = [x for x in call.keywords if x.arg != "target"]
    variants = next((x.value for x in call.keywords if x.arg == "variants"), None)
    for variant in variants.values if isinstance(variants, ast.Dict) else ():
        if isinstance(variant, ast.Dict):
            for at, key in reversed(list(enumerate(variant.keys))):
                if isinstance(key, ast.Constant) and key.value == "target":
                    del variant.keys[at]
                    removed.append(variant.values.pop(at))
    names = [x.id for x in ast.walk(tree) if isinstance(x, ast.Name)]
    for name in {x.id for x in removed if isinstance(x, ast.Name)} & assigned.keys():
        if names.count(name) == 1:
            tree.body.remove(assigned[name])


def _code(tree: ast.Module) -> bytes:
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree).encode()


def _parse_block(name: str) -> ast.Module:
    path = Path(__file__).parents[1].joinpath(*name.split(".")).with_suffix(".py")
    return ast.parse(path.read_bytes())


def _blocks_imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = getattr(node, "module", None)
            for alias in node.names:
                for name in (prefix, f"{prefix}.{alias.name}") if prefix else (alias.name,):
                    block = MOVED.get(name, name).removeprefix("echo_bench.")
                    yield from [block] if block in RELEASED_BLOCKS else ()
