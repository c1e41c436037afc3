"""Finds how many bits of 16-bit images are in use. Scanners and cameras often fill 8 to 12.

One image cannot tell, since it may just be dark. So the data set's brightest pixel decides.
"""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.images.decode import FULL_BITS, brightest_of_16_bits
from echo_bench.data.images.stored import ImageFiles, ImageSet
from echo_bench.data.origins import fetch
from echo_bench.errors import InputError
from echo_bench.storage.files import write_bytes

_FEWER_BITS = (8, 10, 12)
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2")


def bits_for(brightest: float) -> int:
    return next((bits for bits in _FEWER_BITS if brightest < 2**bits), FULL_BITS)


def bits_note(brightest: float) -> str:
    bits = bits_for(brightest)
    return (
        f"No pixel of the 16-bit images is above {brightest:,.0f}, so they are read as {bits}-bit "
        f"images, in which {2**bits - 1:,} is white."
    )


def with_bits_in_use(found: ImageSet) -> ImageSet:
    """`found`, with its image files scaled by the bits that they use."""
    files = {split: x for split, x in found.splits.items() if isinstance(x, ImageFiles)}
    deep = {split: each for split, x in files.items() if split != "test" and (each := _survey(x))}
    dark = [split for split, (value, _) in deep.items() if bits_for(value) < FULL_BITS]
    if not dark:
        return found
    brightest = max(deep[split][0] for split in dark)
    colour = next(filter(None, (deep[split][1] for split in dark)), None)
    if colour and bits_for(brightest) == 8:
        raise InputError(
            f"The 16-bit colour images, such as {colour}, use only their lower 8 bits, and would "
            "be read as black. Save them with 8 bits a channel."
        )
    if colour or len(dark) < len(deep):
        warning = (
            f"Warning: the 16-bit images of the {dark[0]} split use at most {bits_for(brightest)} "
            "bits, and are read as nearly black. Unless they are that dark, save them with 8 bits."
        )
        return replace(found, notes=(*found.notes, warning))
    bits = bits_for(brightest)
    return replace(
        found,
        splits={**found.splits, **{split: replace(x, bits=bits) for split, x in files.items()}},
        fingerprint=digest([found.fingerprint, bits], 16),
        notes=(*found.notes, bits_note(brightest)),
    )


def _survey(images: ImageFiles) -> tuple[int, str] | None:
    """The brightest pixel of any 16-bit files, and the name of one that is in colour."""
    paths = [path for path, _, _ in images.files if path.lower().endswith(_MAY_BE_DEEP)]
    if not paths:
        return None
    name, found = f"bits-{digest(images.files, 32)}.json", None
    # A cache that is damaged, full or read-only only costs time.
    with suppress(OSError, ValueError):
        return tuple(json.loads((cache_folder() / name).read_bytes())) or None  # type: ignore[return-value]
    for path in paths:
        if each := brightest_of_16_bits(fetch(path) if images.remote else path):
            value, colour = found or (0, "")
            found = max(value, each[0]), colour or (Path(path).name if each[1] else "")
        # A pass over a bucket is worth its time only if the first file has 16 bits.
        if bits_for(found[0]) == FULL_BITS if found else images.remote:
            break
    with suppress(OSError):
        write_bytes(cache_folder() / name, json.dumps(found or ()).encode())
    return found
