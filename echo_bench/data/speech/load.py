"""Loads clips as examples with `audio`, `tokens` and a `reference`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from echo_bench.data.batch import stack
from echo_bench.data.cache import digest
from echo_bench.data.checks import Unreadable, as_columns
from echo_bench.data.dataset import MAX_KEPT_BYTES, Data
from echo_bench.data.intake import Intake
from echo_bench.data.speech.clips import WHERE, Clip, Clips, find_clips, is_early_take, scan
from echo_bench.data.speech.features import LogMel, frame_count
from echo_bench.data.splits.ragged import Ragged, joined
from echo_bench.data.text.vocabulary import END, UNIGRAM, load_vocabulary, vocabulary_path
from echo_bench.errors import InputError, listed

MAX_CHARACTERS = 256
_WANTED = f"a folder of WAV, FLAC, MP3 or Ogg clips, with transcripts {WHERE}"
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
        path: A folder of clips, with their transcripts.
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
    intake = Intake(_WANTED, "clips", splits, skip_unreadable, encoding).open(path)
    clips, samples, rows = _divided(intake, find_clips(intake), sample_rate, seconds)
    training = [clips[row].text for row in rows["train"]]
    source = digest(training)
    # SentencePiece learns no piece for a word that always ends its text, so texts go in twos.
    twos = [" ".join(training[at : at + 2]) for at in range(0, len(training), 2)]
    vocabulary = load_vocabulary(source, vocabulary_size, lambda: twos, UNIGRAM)
    tokens = dict(enumerate(np.append(x, END) for x in vocabulary.encode([x.text for x in clips])))
    frames = -(-np.asarray(frame_count(samples, sample_rate)) // _SUBSAMPLING)
    for (row, each), room in zip(list(tokens.items()), frames, strict=True):
        # CTC needs a frame for each token, and one for a blank between equal neighbours.
        if len(each) + (each[1:] == each[:-1]).sum() > room:
            cause = f"it is too short for the {len(each)} tokens of its transcript"
            intake.unreadable([Unreadable(clips[row].file, cause)])
            del tokens[row]
    intake.check_kept(len(tokens))

    longest = int(samples.max())
    keep = keep_decoded and 2 * longest * len(tokens) <= MAX_KEPT_BYTES
    most, references = {"tokens": max(map(len, tokens.values()))}, list[str]()
    sources: dict[str, Any] = {}
    # A split that was held out comes last.
    for split in sorted(
        rows, key=lambda x: (x != "train", clips[rows[x][0]].split != x, rows[x][0])
    ):
        if not (own := [row for row in rows[split] if row in tokens]):
            raise InputError(f"{path} has no readable clip in its {split} split.")
        rest = joined("tokens", [tokens[row] for row in own], vocabulary.dtype)
        rest["reference"] = len(references) + np.arange(len(own), dtype=np.int32)
        references += [clips[row].text for row in own]
        sources[split] = Clips(
            [clips[x].file for x in own], Ragged(rest, most), sample_rate, longest
        )
    train = sources["train"]
    some = np.unique(np.linspace(0, len(train) - 1, _CLIPS_FOR_STATISTICS, dtype=int))
    return intake.data(
        **{k: stack([x[at] for at in range(len(x))]) if keep else x for k, x in sources.items()},
        info={
            "features": LogMel(sample_rate, bins).fitted(stack([train[index] for index in some])),
            "vocabulary": str(vocabulary_path(source, vocabulary_size, UNIGRAM)),
            "vocabulary_size": vocabulary_size,
            "decode": vocabulary.decode,
            "references": references,
        },
        fingerprint=digest([vocabulary.fingerprint, references, *samples.tolist()], 16),
    )


def _divided(
    intake: Intake, clips: list[Clip], sample_rate: int, seconds: float
) -> tuple[list[Clip], np.ndarray, dict[str, np.ndarray]]:
    """The clips that are sound and not too long, the samples of each, and each split's rows."""
    first = {clip.split: at for at, clip in reversed(list(enumerate(clips)))}
    clips, most = sorted(clips, key=lambda clip: first[clip.split]), int(seconds * sample_rate)
    found = scan([clip.file for clip in clips], sample_rate, most)
    for clip, cause in zip(clips, found["causes"], strict=True):
        if cause or not clip.text:
            intake.unreadable([Unreadable(clip.file, cause or "it has no transcript")])
    long = (found["samples"] > most) | [len(clip.text) > MAX_CHARACTERS for clip in clips]
    kept = np.flatnonzero(~long & [clip.file.place not in intake.skipped for clip in clips])
    if names := [clips[row].file.base for row in np.flatnonzero(long)]:
        over = f"over {seconds:g} s or {MAX_CHARACTERS} characters"
        intake.check_kept(
            len(kept), len(names), f"The others are {over}. Raise `seconds`, or cut them."
        )
        intake.notes.append(f"Clips {over} left out: {len(names):,} ({listed(names)}).")
    intake.check_kept(len(kept))
    clips = [clips[row] for row in kept]
    split_of = np.array([clip.split for clip in clips], object)
    early = (train := split_of == "train") & [is_early_take(clip.file) for clip in clips]
    free = "validation" not in split_of and intake.loading.group_by in ("auto", "none")
    if free and 0 < early.sum() < train.sum():
        intake.held(early.sum(), train.sum(), ", the first five takes")
        split_of[early] = "validation"
    names = [clip.file.name for clip in clips]
    columns = as_columns([clip.group for clip in clips])
    rows = intake.divide(split_of, found["contents"][kept], intake.groups(columns, names), names)
    return clips, found["samples"][kept], rows
