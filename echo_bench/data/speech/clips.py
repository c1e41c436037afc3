"""Decodes WAV and FLAC files."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from echo_bench import machine
from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays
from echo_bench.data.finding import stamps
from echo_bench.data.progress import Progress
from echo_bench.data.splits import Ragged
from echo_bench.data.threads import in_threads
from echo_bench.errors import InputError

_log = logging.getLogger(__name__)


class UnreadableClip(InputError):
    def __init__(self, clip: Path, cause: str) -> None:
        super().__init__(f"{clip} {cause}. Mend or remove it.")
        self.cause = cause


def decode(clip: Path, sample_rate: int, most: int) -> np.ndarray | None:
    """One channel of 16-bit samples at this rate, or None if they would be over `most`."""
    try:
        with clip.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if file.frames * sample_rate > most * file.samplerate:
                return None
            samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
            # Of a WAV file that is cut off, the library reads what is there, and only logs it.
            sizes = (x for x in file.extra_info.splitlines() if x.startswith("data"))
            cut = len(samples) < file.frames or any(map(_promises_more, sizes))
    except (soundfile.SoundFileError, OSError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", error)
        raise UnreadableClip(clip, f"cannot be decoded ({str(cause).rstrip('.')})") from error
    if cut or not len(samples) or not np.isfinite(samples).all():
        raise UnreadableClip(clip, "is cut off" if cut else "is empty, or holds NaN")
    if file.samplerate != sample_rate:
        from scipy.signal import resample_poly

        samples = resample_poly(samples, sample_rate, file.samplerate)
    return np.clip(np.round(samples * 2**15), -(2**15), 2**15 - 1).astype(np.int16)


def _promises_more(logged: str) -> bool:
    """For a line like "data : 800 (should be 400)". A program that streams promises 2 or 4 GB."""
    return "should be" in logged and int(logged.split()[2]) < 2**31 - 2**13


def scan(clips: Sequence[Path], sample_rate: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's samples, over `most` if it is too long, and why it is unreadable, if it is.

    Every clip is decoded, since a FLAC file that is cut off shows in no other way.
    """

    def check(clip: Path) -> tuple[int, str]:
        try:
            samples = decode(clip, sample_rate, most)
        except UnreadableClip as error:
            return 0, error.cause
        return most + 1 if samples is None else len(samples), ""

    def check_all() -> Batch:
        found, progress = [], Progress()
        for each in in_threads(check, clips, machine.threads()):
            found.append(each)
            if progress.add(1):
                _log.info("Checked %s of %s clips.", f"{progress.done:,}", f"{len(clips):,}")
        return {
            "samples": np.array([x for x, _ in found]),
            "causes": np.array([x for _, x in found]),
        }

    found = cached_arrays("clips", [stamps(clips), sample_rate, most], check_all)
    return found["samples"], found["causes"]


@dataclass(frozen=True)
class Clips:
    """An indexable source that decodes at each read. `rest` has each clip's other entries."""

    files: Sequence[Path]
    rest: Ragged
    sample_rate: int
    most: int

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Batch:
        if (samples := decode(self.files[index], self.sample_rate, self.most)) is None:
            raise UnreadableClip(self.files[index], "has grown since the run started")
        audio = np.zeros(self.most, np.int16)
        audio[: len(samples)] = samples
        rest = {name: x[0] for name, x in self.rest.take(np.array([index])).items()}
        return {"audio": audio, "audio_length": np.array(len(samples), np.int32), **rest}
