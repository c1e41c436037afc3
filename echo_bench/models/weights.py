"""Fits pretrained weights, with PyTorch's names or with Flax's, to a model's arrays."""

import hashlib
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from echo_bench.errors import InputError, format_bytes, listed
from echo_bench.models.pure import PyTree, name_of
from echo_bench.storage.hub import model_file

MAX_WEIGHTS_BYTES = 8_000_000_000
_FILE = "model.safetensors"
_TORCH_NAMES = dict.fromkeys(("kernel", "scale", "embedding"), "weight")
_TORCH_NAMES |= {"mean": "running_mean", "var": "running_var"}
# What a collection, one of our studies or a LoRA wrapper adds to a name.
_WRAPPERS = re.compile(r"^((params|state|batch_stats)\.)+|base_module\.|\.value$")
# PyTorch saves these with the weights.
_BUFFERS = re.compile(r"\b(num_batches_tracked|attn\.(masked_)?bias|position_ids)$")
_UNREADABLE = (OSError, ValueError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError)
_REMEDY = "Give the weights of this architecture, with its layers' names."
_CONVERT = (
    "Give a .safetensors or .npz file. To convert a PyTorch checkpoint, run "
    "safetensors.torch.save_file(torch.load(FILE), 'weights.safetensors')."
)


class Fitted(NamedTuple):
    """An array for each leaf of a model, or None for those, named in `new`, that keep their own."""

    arrays: list[Any]
    new: Sequence[str] = ()
    note: str = ""


def load_weights(module: nnx.Module, path: str | Path) -> None:
    """Sets every parameter and running statistic of `module`, but for a head of another size."""
    nodes = nnx.iter_graph(module)
    kept = {
        ".".join(map(str, at)): x for at, x in nodes if isinstance(x, nnx.Param | nnx.BatchStat)
    }
    found = fitted({name: x.get_value() for name, x in kept.items()}, str(path), new_parts=False)
    for name, array in zip(sorted(kept), found.arrays, strict=True):
        if array is not None:
            kept[name].set_value(jnp.asarray(array))


def fitted(like: PyTree, source: str, *, new_parts: bool = True) -> Fitted:
    """`like` has the shapes of a model's arrays, or is a pair of its parameters and its state.

    A **part** is a layer or a stage at the top of the model. Either side may have whole parts that
    the other lacks, and may be wrapped in a prefix such as `module.`. All else must fit.
    """
    sides = like if isinstance(like, tuple) else (like,)
    leaves = [
        x for side in sides for x in zip(dotted_names(side), jax.tree.leaves(side), strict=True)
    ]
    wanted = {_plain(name): x for name, x in leaves if jnp.issubdtype(x.dtype, jnp.floating)}
    tensors = {_plain(name): x for name, x in _read(model_file(source, _FILE)).items()}
    ours, theirs, pairs = _pairs(wanted, tensors)
    unused = {
        x.removeprefix(theirs) for x in tensors.keys() - pairs.values() if x.startswith(theirs)
    }
    _check_parts(wanted, pairs, ours, unused, source, new_parts)

    found = {name: _laid_out(name, key, tensors[key], source) for name, key in pairs.items()}
    others = sorted(name for name, x in found.items() if x.shape != wanted[name].shape)
    layers = {name.rpartition(".")[0] for name in others}
    for name in others:
        shape, needed = found.pop(name).shape, wanted[name].shape
        # Only a head may differ, and only in its number of outputs.
        if len(layers) > 1 or shape[:-1] != needed[:-1]:
            raise InputError(f"{name!r} in {source} has shape {shape}, not {needed}. {_REMEDY}")

    absent = wanted.keys() - found.keys()
    new = [name for name, _ in leaves if _plain(name) in absent]
    count = sum(x.size for x in found.values())
    note = f"Weights: {count:,} numbers in {len(found):,} arrays from {source}."
    note += f" New: {listed(new)}." if new else ""
    left = sorted({_part(name) for name in unused if not _BUFFERS.search(name)})
    note += f" Not used: {listed(left)}." if left else ""
    arrays = ((found.get(_plain(name)), x.dtype) for name, x in leaves)
    return Fitted([x if x is None else x.astype(kind, copy=False) for x, kind in arrays], new, note)


def fingerprint(source: str) -> str:
    with model_file(source, _FILE).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def dotted_names(tree: PyTree) -> list[str]:
    return [name_of(path).replace("/", ".") for path, _ in jax.tree.leaves_with_path(tree)]


def _plain(name: str) -> str:
    return _WRAPPERS.sub("", name.replace("/", "."))


def _part(name: str) -> str:
    return name.partition(".")[0]


def _pairs(wanted: Collection[str], tensors: Collection[str]) -> tuple[str, str, dict[str, str]]:
    """The prefixes under which most names agree, and the file's name of each array that does."""
    prefixes = defaultdict(list)
    for prefix, rest in (x for name in tensors for x in _cuts(name)):
        prefixes[rest].append(prefix)
    found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict, {("", ""): {}})
    for name in wanted:
        # A prefix with a number is one of the model's own blocks.
        for ours, rest in (x for x in _cuts(name) if not re.search(r"\d", x[0])):
            layer, dot, leaf = rest.rpartition(".")
            for key in (layer + dot + _TORCH_NAMES.get(leaf, leaf), rest):
                for theirs in prefixes[key]:
                    found[ours, theirs][name] = theirs + key
    best = max(found, key=lambda x: (len(found[x]), -len("".join(x))))
    return *best, found[best]


def _cuts(name: str) -> list[tuple[str, str]]:
    """A name as a prefix and the rest, which keeps at least its layer."""
    ends = [0, *(x.end() for x in re.finditer(r"\.", name))]
    return [(name[:end], name[end:]) for end in ends[:-1] or ends]


def _check_parts(
    wanted: Collection[str],
    pairs: Mapping[str, str],
    prefix: str,
    unused: Collection[str],
    source: str,
    new_parts: bool,
) -> None:
    """A deeper network has all of a shallower one's names, so either would load into the other."""
    parts = {_part(name.removeprefix(prefix)) for name in pairs}
    kinds = {part.rstrip("0123456789") for part in parts}
    missing = sorted(x for x in {*wanted} - {*pairs} if ".lora_" not in x)
    inside = (x.removeprefix(prefix) for x in missing if x.startswith(prefix))
    in_a_known_kind = [prefix + x for x in inside if _part(x).rstrip("0123456789") in kinds]
    if lacking := in_a_known_kind if new_parts and len(pairs) >= len(missing) else missing:
        raise InputError(
            f"{source} lacks {len(lacking)} of the model's {len(wanted)} arrays, such as "
            f"{lacking[0]!r}. {_REMEDY}"
        )
    if extra := sorted(x for x in unused if _part(x) in parts and not _BUFFERS.search(x)):
        raise InputError(
            f"{source} holds {extra[0]!r}, for which the model has no place. {_REMEDY}"
        )


def _laid_out(name: str, key: str, tensor: np.ndarray, source: str) -> np.ndarray:
    if not jnp.issubdtype(tensor.dtype, jnp.floating) or not np.isfinite(tensor).all():
        raise InputError(
            f"{key!r} in {source} does not hold finite floating-point numbers. "
            "Give weights that are neither quantised nor from a run that diverged."
        )
    # A kernel is (outputs, inputs, *window) in PyTorch, and (*window, inputs, outputs) in Flax.
    from_torch = name.endswith("kernel") and key.endswith("weight") and tensor.ndim > 1
    return np.moveaxis(tensor, (0, 1), (-1, -2)) if from_torch else tensor


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        _check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
        if not is_zip:
            return safetensors.numpy.load_file(path)
        with np.load(path) as archive:
            members = archive.zip.infolist()
            _check_size(path, sum(member.file_size for member in members))
            if not all(member.filename.endswith(".npy") for member in members):
                raise InputError(f"{path} is an archive of something other than arrays. {_CONVERT}")
            return dict(archive)
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(f"Cannot read {path} as weights ({error}). {_CONVERT}") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_WEIGHTS_BYTES:
        raise InputError(
            f"{path} holds {format_bytes(size)}, over the limit of "
            f"{format_bytes(MAX_WEIGHTS_BYTES)}. Check that it is the right file."
        )
