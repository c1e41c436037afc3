"""Finds what is said in each clip, and by whom, and decodes it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soundfile

from echo_bench import machine
from echo_bench.data.batch import Batch
from echo_bench.data.cache import Progress, cached_arrays
from echo_bench.data.checks import Unreadable, content_of
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File, stamps
from echo_bench.data.named_files import Finder, listings
from echo_bench.data.processes import in_threads
from echo_bench.data.split_names import SPLITS
from echo_bench.data.splits.ragged import Ragged
from echo_bench.data.table import is_table
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy
from echo_bench.text_files import read_lines

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")
WHERE = (
    "in a text file of the clip's name, in a .trans.txt as LibriSpeech has, or in a table with the "
    "columns file_name and text"
)
_TEXT_COLUMNS = ("text", "transcription", "transcript", "sentence")
# The Free Spoken Digit Dataset has digit, speaker and take. LibriSpeech starts with the speaker.
_SPOKEN_DIGIT, _LIBRISPEECH = (
    re.compile(r"(\d)_([a-z]+)_(\d+)\.\w+"),
    re.compile(r"(\d+)-\d+-\d+\.\w+"),
)
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEST_TAKES = 5


class Clip(NamedTuple):
    """`group` has the name and the value of what ties it to others, such as its speaker."""

    file: File
    text: str
    split: str
    group: dict[str, str]


def find_clips(intake: Intake) -> list[Clip]:
    """The clips that have a transcript. A table gives their splits, or else their folders do."""
    if not (files := intake.fitting(lambda x: x.has_suffix(*SUFFIXES))):
        raise intake.nothing_found()
    found: dict[tuple[File, str], Clip] = {}
    beside = list(_in_text_files(intake, finder := Finder(intake, files, SUFFIXES)))
    for clip in (*beside, *_in_tables(intake, finder, {x.file: x.text for x in beside})):
        if found.setdefault((clip.file, clip.split), clip).text != clip.text:
            raise InputError(f"{clip.file} has two transcripts that differ. Keep one.")
    if not found and all(digits := [_SPOKEN_DIGIT.fullmatch(file.base) for file in files]):
        intake.notes.append(
            "The clips are named as spoken digits, so each name gives the transcript."
        )
        texts = (_DIGITS[int(match[1])] for match in digits if match)
        found = {(x, ""): Clip(x, text, "", {}) for x, text in zip(files, texts, strict=True)}
    if not found:
        raise InputError(f"No clip in {intake.place} has a transcript. Put it {WHERE}.")
    listed, known = {file for file, split in found if split}, {file for file, _ in found}
    if "validation" in {split for _, split in found} and intake.unread(is_table):
        # Common Voice's splits leave most of its clips to its other tables.
        intake.set_aside([x for x in files if x not in known], "Clips that no split lists")
    else:
        intake.unreadable(Unreadable(x, "it has no transcript") for x in files if x not in known)
    intake.reads(files)
    if others := [file for file, split in found if not split and file not in listed]:
        for split, each in intake.by_split(others, by_file_name=False).items():
            found |= {(x, split): found[x, ""]._replace(split=split) for x in each}
    intake.account()
    clips = sorted(
        (x for x in found.values() if x.split in SPLITS), key=lambda x: x.file.name.split("/")
    )
    return [clip._replace(group=clip.group or _speaker(clip.file)) for clip in clips]


def is_early_take(file: File) -> bool:
    """Whether it is one of the spoken digits that their makers set aside from training."""
    return bool((match := _SPOKEN_DIGIT.fullmatch(file.base)) and int(match[3]) < _TEST_TAKES)


def _speaker(file: File) -> dict[str, str]:
    digit, book = (pattern.fullmatch(file.base) for pattern in (_SPOKEN_DIGIT, _LIBRISPEECH))
    return {"speaker": digit[2]} if digit else {"speaker": book[1]} if book else {}


def _in_text_files(intake: Intake, finder: Finder) -> Iterator[Clip]:
    stems = {file.name.rpartition(".")[0]: file for file in finder.files}
    for file in (x for x in intake.files if x.has_suffix(".txt", ".lab")):
        lines = filter(None, map(tidy, read_lines(file.path, intake.encoding)))
        if file.has_suffix(".trans.txt"):
            intake.reads([file])
            for name, _, text in (line.partition(" ") for line in lines):
                yield Clip(finder.find(name, file, ""), text, "", {})
        elif clip := stems.get(file.name.rpartition(".")[0]):
            intake.reads([file])
            yield Clip(clip, " ".join(lines), "", {})


def _in_tables(intake: Intake, finder: Finder, known: dict[File, str]) -> Iterator[Clip]:
    """A table without transcripts may give the splits or the speakers of the `known` clips."""
    tables = list(filter(is_table, intake.files))
    for table, files in listings(intake, tables, finder, _TEXT_COLUMNS):
        # Common Voice calls a speaker a client.
        table.columns = {"speaker" if k == "client_id" else k: x for k, x in table.columns.items()}
        column, groups = table.first_called(_TEXT_COLUMNS), table.group_cells(intake)
        if column or (known and (groups[0] or "validation" in table.split_of)):
            intake.reads([source := table.lines[0][0]])
            intake.sources |= dict.fromkeys(table.split_of, source.name)
            texts = (
                table.columns[column].to_pylist() if column else [known.get(x, "") for x in files]
            )
            yield from (x for x in map(Clip, files, texts, table.split_of, groups) if x.split)


def decode(clip: File, sample_rate: int, most: int) -> np.ndarray | None:
    """One channel of 16-bit samples at this rate, or None if they would be over `most`."""
    try:
        with clip.path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if file.frames * sample_rate > most * file.samplerate:
                return None
            samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
            # Of a WAV file that is cut off, the library reads what is there, and only logs it.
            sizes = (x for x in file.extra_info.splitlines() if x.startswith("data"))
            # An MP3 file's length may be an estimate.
            short = len(samples) < file.frames * (0.9 if file.format == "MP3" else 1)
            cut = short or any(map(_promises_more, sizes))
    except (soundfile.SoundFileError, OSError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", error)
        raise Unreadable(clip, f"it cannot be decoded ({str(cause).rstrip('.')})") from error
    if cut or not len(samples) or not np.isfinite(samples).all():
        raise Unreadable(clip, "it is cut off" if cut else "it is empty, or holds NaN")
    if file.samplerate != sample_rate:
        from scipy.signal import resample_poly

        samples = resample_poly(samples, sample_rate, file.samplerate)
    return np.clip(np.round(samples * 2**15), -(2**15), 2**15 - 1).astype(np.int16)


def _promises_more(logged: str) -> bool:
    """For a line like "data : 800 (should be 400)". A program that streams promises 2 or 4 GB."""
    return "should be" in logged and int(logged.split()[2]) < 2**31 - 2**13


def scan(clips: Sequence[File], sample_rate: int, most: int) -> Batch:
    """Each clip's `samples` (over `most` if it is too long), its `contents`, and any `causes`.

    Every clip is decoded, since a FLAC file that is cut off shows in no other way.
    """
    progress = Progress(f"Checked {{}} of {len(clips):,} clips.")

    def check(clip: File) -> tuple[int, int, str]:
        progress.add(1)
        try:
            samples = decode(clip, sample_rate, most)
        except Unreadable as error:
            return 0, 0, error.args[1]
        return (
            (most + 1, 0, "")
            if samples is None
            else (len(samples), content_of(samples.tobytes()), "")
        )

    def check_all() -> Batch:
        samples, contents, causes = zip(*in_threads(check, clips, machine.threads()), strict=True)
        return {
            "samples": np.array(samples),
            "contents": np.array(contents, np.uint64),
            "causes": np.array(causes),
        }

    return cached_arrays("clips", [stamps(clips), sample_rate, most], check_all)


@dataclass(frozen=True)
class Clips:
    """An indexable source that decodes at each read. `rest` has each clip's other entries."""

    files: Sequence[File]
    rest: Ragged
    sample_rate: int
    most: int

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Batch:
        if (samples := decode(self.files[index], self.sample_rate, self.most)) is None:
            raise Unreadable(self.files[index], "it has grown since the run started")
        audio = np.zeros(self.most, np.int16)
        audio[: len(samples)] = samples
        return {
            "audio": audio,
            "audio_length": np.array(len(samples), np.int32),
            **self.rest[index],
        }
