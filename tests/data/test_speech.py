import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.speech.load import load_speech
from tests.algoperf_files import write_clip, write_librispeech

TEXTS = {"train/a": "yes, we can", "train/b": "no", "train/c": "we can", "dev/d": "yes we can"}


def read(folder, **options):
    return load_speech(str(folder), 8000, 2, 40, bins=8, **options)


def write(folder, suffix="wav", **options):
    for name, text in TEXTS.items():
        write_clip(folder / f"{name}.{suffix}", **{"rate": 8000, **options})
        (folder / f"{name}.txt").write_text(text)
    return folder


def said(data, split):
    return [data.info["decode"](row[row > 1]) for row in getattr(data, split)["tokens"]]


def test_librispeech_has_its_splits_and_transcripts(tmp_path):
    data = read(write_librispeech(tmp_path))
    both = ["A CAT", "THE CAT SAT"]
    assert [said(data, x) for x in ("train", "validation", "test")] == [both * 2, both * 2, both]
    assert [data.info["references"][x] for x in data.test["reference"]] == both
    assert data.test["audio_length"].tolist() == [6800, 9200]


@pytest.mark.parametrize(
    "options",
    [
        {"suffix": "FLAC"},
        {"rate": 44_100, "channels": 2, "subtype": "PCM_24"},
        {"subtype": "FLOAT"},
    ],
)
def test_any_rate_depth_and_channels_give_the_same_sound(options, tmp_path):
    clean, other = read(write(tmp_path / "a")), read(write(tmp_path / "b", **options))
    np.testing.assert_allclose(
        other.train["audio"][:, 20:-20], clean.train["audio"][:, 20:-20], atol=30
    )


def test_a_table_may_hold_the_transcripts(tmp_path):
    for name in TEXTS:
        write_clip(tmp_path / f"{name}.wav")
    rows = "".join(f'{name.replace("/", chr(92))}.wav,"{x}"\r\n' for name, x in TEXTS.items())
    (tmp_path / "metadata.csv").write_text(f"\ufeffFile Name,Transcription\r\n{rows}")
    data = read(tmp_path)
    assert said(data, "train") + said(data, "validation") == list(TEXTS.values())


def cut(file):
    file.write_bytes(file.read_bytes()[:3000])


@pytest.mark.parametrize(
    ("suffix", "spoil", "cause"),
    [
        ("wav", cut, "is cut off"),
        ("flac", cut, "(is cut off|cannot be decoded)"),
        ("wav", lambda file: file.write_text("<html>"), "cannot be decoded"),
        ("wav", lambda file: file.with_suffix(".txt").unlink(), "has no transcript"),
        ("wav", lambda file: write_clip(file, 0.03), "is too short"),
    ],
)
def test_a_bad_clip_is_named_or_skipped_and_counted(suffix, spoil, cause, tmp_path):
    spoil(write(tmp_path, suffix) / f"train/c.{suffix}")
    with pytest.raises(InputError, match=f"c.{suffix}: it {cause}"):
        read(tmp_path)
    data = read(tmp_path, skip_unreadable=True)
    assert (len(said(data, "train")), data.notes[-1]) == (
        2,
        f"Unreadable clips skipped: 1 (c.{suffix}).",
    )


def test_a_long_clip_is_left_out_and_counted(tmp_path):
    write_clip(write(tmp_path) / "train/c.wav", 2.1)
    assert "Clips over 2 s or 256 characters left out: 1 (c.wav)" in read(tmp_path).notes[0]


def test_the_name_of_a_spoken_digit_gives_its_word_which_is_one_token(tmp_path):
    for digit, take in np.ndindex(10, 9):
        write_clip(tmp_path / f"{digit}_theo_{take}.wav", 0.2, 8000)
    data = load_speech(str(tmp_path), 8000, 1, 64, bins=8)
    assert (said(data, "train")[::4][:3], len(said(data, "validation"))) == (
        ["zero", "one", "two"],
        50,
    )
    assert data.train["tokens_length"].max() == 2
