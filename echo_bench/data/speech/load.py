"""Loads clips as examples with `audio`, `tokens` and a `reference`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.data.batch import in_memory, stack
from echo_bench.data.cache import digest
from echo_bench.data.dataset import MAX_KEPT_BYTES, Data, hold_out_groups, hold_out_note
from echo_bench.data.finding import Found, find_files
from echo_bench.data.speech.clips import Clips, scan
from echo_bench.data.speech.features import LogMel, frame_count
from echo_bench.data.speech.transcripts import WHERE, find_transcripts, is_early_take
from echo_bench.data.splits import Ragged
from echo_bench.data.splits.ragged import joined
from echo_bench.data.summary import Unreadable, listed
from echo_bench.data.text.vocabulary import END, UNIGRAM, load_vocabulary, vocabulary_path
from echo_bench.errors import InputError

MAX_CHARACTERS = 256
_WANTED = f"a folder of WAV or FLAC clips, with transcripts {WHERE}"
_CLIPS_FOR_STATISTICS = 128
# The models give logits for every fourth frame.
_SUBSAMPLING = 4


def speech_data(
    *, sample_rate: int, seconds: float, vocabulary_size: int, bins: int
) -> Callable[..., Data]:
    """A workload's `data`, whose options are the arguments of `load_speech`."""
    defaults = {"sample_rate": sample_rate, "seconds": seconds, "vocabulary_size": vocabulary_size}
    return partial(load_speech, **defaults, bins=bins)  # type: ignore[arg-type]


def load_speech(
    path: str | None,
    sample_rate: int,
    seconds: float,
    vocabulary_size: int,
    *,
    bins: int = 80,
    encoding: str = "utf-8",
    keep_decoded: bool = True,
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    """Clips with transcripts. `info` has `features`, `vocabulary_size`, `decode` and `references`.

    `audio` has one channel of 16-bit samples. It and `tokens` are padded to the longest.

    Args:
        path: A folder of clips, in which the names of folders tell the splits.
        sample_rate: Clips at another rate are resampled.
        seconds: Longer clips are left out and counted, as are those of over 256 characters.
        vocabulary_size: The most pieces that the training transcripts are cut into.
        bins: The mel bins of `info["features"]`.
        encoding: That of transcripts that are not UTF-8.
        keep_decoded: Where all examples fit in 256 MB, decode them once and keep them in memory.
        skip_unreadable: Leave out and count bad clips, instead of refusing the data.
        splits: Settles what names mean, as in `extra:validation,old:skip` or `ignore_names`.
    """
    if not 1000 <= sample_rate <= 192_000 or not 0 < seconds <= 600:
        raise InputError("Set sample_rate from 1,000 to 192,000, and seconds above 0, up to 600.")
    found = find_files(path, _WANTED, _is_clip, splits, by_file_name=False)
    unreadable, notes = Unreadable("clips", skip_unreadable), list(found.notes)
    clips = [clip for files in found.files.values() for clip in files]
    if not (texts := find_transcripts(found.root, clips, encoding, unreadable, notes)):
        raise InputError(" ".join([f"No clip in {path} has a transcript. Put it {WHERE}.", *notes]))
    samples = _usable(clips, texts, sample_rate, seconds, unreadable, notes)
    by_split = _divided(found, samples, notes)

    training = [texts[clip] for clip in by_split["train"]]
    source = digest(training)
    # SentencePiece learns no piece for a word that always ends its text, so texts go in twos.
    twos = [" ".join(training[at : at + 2]) for at in range(0, len(training), 2)]
    vocabulary = load_vocabulary(source, vocabulary_size, lambda: twos, UNIGRAM)
    encoded = vocabulary.encode([texts[clip] for clip in samples])
    tokens = {clip: np.append(x, END) for clip, x in zip(samples, encoded, strict=True)}
    frames = -(-np.asarray(frame_count(np.array([*samples.values()]), sample_rate)) // _SUBSAMPLING)
    for (clip, row), room in zip(list(tokens.items()), frames, strict=True):
        # CTC needs a frame for each token, and one for a blank between equal neighbours.
        if len(row) + (row[1:] == row[:-1]).sum() > room:
            unreadable.add(clip, f"is too short for the {len(row)} tokens of its transcript")
            del tokens[clip]

    longest = max(samples.values())
    keep = keep_decoded and 2 * longest * len(tokens) <= MAX_KEPT_BYTES
    most, references = {"tokens": max(map(len, tokens.values()), default=1)}, list[str]()
    sources: dict[str, Any] = {}
    for split, files in by_split.items():
        if not (files := [clip for clip in files if clip in tokens]):
            raise InputError(" ".join([f"{path} has no {split} clip left.", *unreadable.notes]))
        rest = joined("tokens", [tokens[clip] for clip in files], vocabulary.dtype)
        rest["reference"] = len(references) + np.arange(len(files), dtype=np.int32)
        references += [texts[clip] for clip in files]
        sources[split] = Clips(files, Ragged(rest, most), sample_rate, longest)
    train = sources["train"]
    some = np.unique(np.linspace(0, len(train) - 1, _CLIPS_FOR_STATISTICS, dtype=int))
    return Data(
        **in_memory(sources) if keep else sources,
        info={
            "features": LogMel(sample_rate, bins).fitted(stack([train[index] for index in some])),
            "vocabulary": str(vocabulary_path(source, vocabulary_size, UNIGRAM)),
            "vocabulary_size": vocabulary_size,
            "decode": vocabulary.decode,
            "references": references,
        },
        notes=(*notes, *unreadable.notes),
        fingerprint=digest([vocabulary.fingerprint, references, *samples.values()], 16),
        sources=found.sources,
    )


def _is_clip(file: Path) -> bool:
    return file.suffix.lower() in (".wav", ".flac")


def _usable(
    clips: Sequence[Path],
    texts: Mapping[Path, str],
    sample_rate: int,
    seconds: float,
    unreadable: Unreadable,
    notes: list[str],
) -> dict[Path, int]:
    """The clips that are sound and not too long, each with its number of samples."""
    for clip in clips:
        if not texts.get(clip):
            unreadable.add(clip, "has no transcript")
    clips, most = [clip for clip in clips if texts.get(clip)], int(seconds * sample_rate)
    usable, long = {}, []
    for clip, samples, cause in zip(clips, *scan(clips, sample_rate, most), strict=True):
        if cause:
            unreadable.add(clip, cause)
        elif samples > most or len(texts[clip]) > MAX_CHARACTERS:
            long.append(clip.name)
        else:
            usable[clip] = int(samples)
    if long:
        notes.append(
            f"Clips over {seconds:g} s or {MAX_CHARACTERS} characters left out: {len(long):,} "
            f"({listed(long)}). The option `seconds` sets the first limit."
        )
    return usable


def _divided(found: Found, usable: Mapping[Path, int], notes: list[str]) -> dict[str, list[Path]]:
    by_split = {split: [x for x in files if x in usable] for split, files in found.files.items()}
    if len(train := by_split["train"]) < 2:
        raise InputError(" ".join([f"{found.root} has fewer than two clips to train on.", *notes]))
    if "validation" not in by_split:
        held = np.array(list(map(is_early_take, train)))
        if held.all() or not held.any():
            held = hold_out_groups([found.name(clip) for clip in train])
        by_split["train"] = [x for x, out in zip(train, held, strict=True) if not out]
        by_split["validation"] = [x for x, out in zip(train, held, strict=True) if out]
        notes.append(hold_out_note(held.sum(), len(train), "clips"))
    return {split: by_split[split] for split in sorted(by_split, key=lambda x: x != "train")}
