"""Finds what is said in each clip."""

import re
from collections.abc import Sequence
from pathlib import Path

from echo_bench.data.listing import composed, walk
from echo_bench.data.summary import Unreadable
from echo_bench.data.tables import cells
from echo_bench.data.text.documents import DocumentReader
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy

WHERE = (
    "in a text file of the clip's name, in a .trans.txt as LibriSpeech has, or in a table with the "
    "columns file_name and text"
)
_FILE_COLUMNS = ("file_name", "filename", "file", "path", "audio", "audio_filepath", "wav_filename")
_TEXT_COLUMNS = ("text", "transcription", "transcript", "sentence")
# The Free Spoken Digit Dataset: digit, speaker and take.
_SPOKEN_DIGIT = re.compile(r"(\d)_[a-z]+_(\d+)")
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEST_TAKES = 5


def find_transcripts(
    root: Path, clips: Sequence[Path], encoding: str, unreadable: Unreadable, notes: list[str]
) -> dict[Path, str]:
    """The text of each clip that has one. One that names a clip that is not there is unreadable."""
    reader, texts = DocumentReader(encoding), dict[Path, str]()
    by_stem = {_key(clip.with_suffix("")): clip for clip in clips}
    by_name: dict[str, list[Path]] = {}
    for clip in clips:
        by_name.setdefault(composed(clip.stem), []).append(clip)

    def add(name: str, text: str, folder: Path, where: str) -> None:
        path = Path(re.sub(r"(?i)\.(wav|flac)$", "", name.replace("\\", "/")))
        alike = by_name.get(composed(path.name), [])
        if not (clip := by_stem.get(_key(folder / path)) or (len(alike) == 1 and alike[0])):
            unreadable.add(where, f"names {name}, and {len(alike)} clips have that name")
        elif texts.setdefault(clip, text) != text:
            raise InputError(f"{where}, gives {clip.name} a second, other transcript. Keep one.")

    folders = {folder for clip in clips for folder in clip.parents}
    for file in (x for _, entry in walk(root) if (x := Path(entry)).parent in folders):
        if file.name.lower().endswith(".trans.txt"):
            for number, line in enumerate(map(tidy, reader.all_lines(file, "text")), 1):
                if line:
                    add(*line.partition(" ")[::2], file.parent, f"{file}, line {number}")
        elif file.suffix.lower() in (".txt", ".lab") and _key(file.with_suffix("")) in by_stem:
            add(file.stem, tidy(" ".join(reader.all_lines(file, "text"))), file.parent, str(file))
        elif cells.is_table(file):
            table = cells.read_tables([file], encoding, unreadable, notes)
            called = {re.sub(r"[ -]", "_", name.lower()): name for name in table.columns}
            used = [[called[x] for x in xs if x in called] for xs in (_FILE_COLUMNS, _TEXT_COLUMNS)]
            if not all(used):
                notes.append(f"{file.name} is not read, since it lacks file_name or text.")
                continue
            for where, name, text in table[[names[0] for names in used]].itertuples():
                add(name, text, file.parent, where)
    if not texts and all(digits := [_SPOKEN_DIGIT.fullmatch(clip.stem) for clip in clips]):
        notes.append("The clips are named as spoken digits, so each name gives the transcript.")
        return {clip: _DIGITS[int(x[1])] for clip, x in zip(clips, digits, strict=True) if x}
    return texts


def is_early_take(clip: Path) -> bool:
    """Whether it is one of the spoken digits that their makers set aside from training."""
    return bool((match := _SPOKEN_DIGIT.fullmatch(clip.stem)) and int(match[2]) < _TEST_TAKES)


def _key(path: Path) -> str:
    return composed(path.as_posix())
