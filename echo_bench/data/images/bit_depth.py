"""Finds how many bits of 16-bit images are in use. Scanners and cameras often fill 8 to 12.

One image cannot tell, since it may just be dark. So the data set's brightest pixel decides.
"""

from dataclasses import replace

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays, digest
from echo_bench.data.images.decode import FULL_BITS, brightest_of_16_bits
from echo_bench.data.images.stored import ImageFiles, ImageSet
from echo_bench.data.listing import stamps
from echo_bench.errors import InputError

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


def with_bits_in_use(found: ImageSet, notes: list[str]) -> ImageSet:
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
        notes.append(
            f"Warning: the 16-bit images of the {dark[0]} split use at most {bits_for(brightest)} "
            "bits, and are read as nearly black. Unless they are that dark, save them with 8 bits."
        )
        return found
    bits = bits_for(brightest)
    notes.append(bits_note(brightest))
    return found._replace(
        splits={**found.splits, **{split: replace(x, bits=bits) for split, x in files.items()}},
        fingerprint=digest([found.fingerprint, bits], 16),
    )


def _survey(images: ImageFiles) -> tuple[int, str] | None:
    """The brightest pixel of any 16-bit files, and the name of one that is in colour."""

    def survey() -> Batch:
        value, colour = -1, ""
        for file in files:
            if each := brightest_of_16_bits(file.read() if file.remote else file.place):
                value, colour = max(value, each[0]), colour or (file.name if each[1] else "")
            # A pass over a bucket is worth its time only if the first file has 16 bits.
            if bits_for(value) == FULL_BITS or (value < 0 and file.remote):
                break
        return {"value": np.array(value), "colour": np.array(colour)}

    if not (files := [x for x in images.files if x.name.lower().endswith(_MAY_BE_DEEP)]):
        return None
    found = cached_arrays("bits", stamps(files), survey)
    return (int(found["value"]), str(found["colour"])) if found["value"] >= 0 else None
