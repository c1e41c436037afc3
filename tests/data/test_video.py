import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import echo_bench
from benchmarks.flower_clips import make_clip
from echo_bench import InputError
from echo_bench.data import video
from echo_bench.data.video import Clip, Frames, load_clips


def write(path, frames, codec="libx264", options=None, prepare=lambda stream: None):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width = frames[0].shape[:2]
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, width=width, height=height)
        prepare(stream)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return path


def fading(count, first=0):
    return [np.full((32, 48, 3), first + 10 * n, np.uint8) for n in range(count)]


def opened(path, frames=4, size=16):
    return Clip(str(path), path.name, 0).open(Frames(frames, size))


@pytest.fixture
def clips(tmp_path):
    for number in range(12):
        write(tmp_path / "clips" / "ab"[number % 2] / f"{number}.mp4", fading(4, 9 * number))
    return tmp_path / "clips"


@pytest.mark.parametrize(
    ("name", "codec"),
    [("é 1.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4")],
)
def test_frames_are_spread_over_the_whole_clip(name, codec, tmp_path):
    found = opened(write(tmp_path / name, fading(20), codec))
    assert (found.shape, found.dtype) == ((4, 16, 16, 3), np.uint8)
    np.testing.assert_allclose(found.mean(axis=(1, 2, 3)), [20, 70, 120, 170], atol=4)


def test_a_short_clip_repeats_its_frames(tmp_path):
    found = opened(write(tmp_path / "a.mp4", fading(2, 100)))
    np.testing.assert_allclose(found.mean(axis=(1, 2, 3)), [100, 100, 110, 110], atol=4)


def test_a_clip_is_shown_upright_and_with_square_pixels(tmp_path):
    frame = np.zeros((32, 64, 3), np.uint8)
    frame[:, :16] = 250

    def narrow_and_turned(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(1, 2)
        stream.set_display_rotation(90)

    assert opened(write(tmp_path / "a.mp4", [frame] * 2)).max() < 60
    found = opened(write(tmp_path / "b.mp4", [frame] * 2, prepare=narrow_and_turned))
    # Turned counter-clockwise, the left quarter is at the bottom.
    np.testing.assert_allclose(found[0, [0, 10, 14]].mean(axis=(1, 2)), [0, 0, 250], atol=12)


@pytest.mark.parametrize("keep", [False, True])
def test_class_folders_give_labelled_clips(keep, clips):
    data = load_clips(str(clips), 2, 8, keep_decoded=keep)
    example = {k: x[0] for k, x in data.train.items()} if keep else data.train[0]
    assert data.classes == ("a", "b")
    assert (example["video"].shape, example["label"]) == ((2, 8, 8, 3), 0)


def test_a_copy_in_validation_is_found(clips, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(clips, tmp_path / "both" / split)
    data = load_clips(str(tmp_path / "both"), 2, 8, keep_decoded=False)
    assert data.overlap == (1, "12 of 12 validation clips are also trained on.")


def noise_cut_off(path):
    frames = list(np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8))
    content = write(path, frames, options={"movflags": "faststart"}).read_bytes()
    path.write_bytes(content[: len(content) * 9 // 10])


@pytest.mark.parametrize(
    "spoil",
    [
        noise_cut_off,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:600]),
        lambda path: path.write_text("ffconcat version 1.0\nfile 2.mp4\n"),
    ],
    ids=["cut off", "empty", "no index", "playlist"],
)
def test_a_bad_clip_is_named_or_skipped(spoil, clips):
    spoil(clips / "a/0.mp4")
    with pytest.raises(InputError, match=r"0\.mp4.*skip_unreadable"):
        load_clips(str(clips), 2, 8)
    notes = load_clips(str(clips), 2, 8, skip_unreadable=True).notes
    assert "Unreadable clips skipped: 1 (0.mp4)." in notes


def test_a_clip_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 10)
    with pytest.raises(InputError, match="over the limit of 10 frames"):
        opened(write(tmp_path / "a.mp4", fading(12)))


def test_the_workload_learns_from_made_clips_and_decodes_no_repeat(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(20):
        pixels = random.integers(100, size=(40, 40, 3)) + 150 * np.eye(3)[number % 2]
        Image.fromarray(np.uint8(pixels)).save(photo := tmp_path / "photo.png")
        make_clip(photo, tmp_path / f"clips/{number % 2}/{number}.mp4", number, 6, 32)
    asked = {"data": tmp_path / "clips", "keep_decoded": False, "workers": 0, "target": 1}
    sizes = {"budget": 64, "batch_size": 4, "buffer_size": 4}
    study = echo_bench.train("video", out=tmp_path / "out", arm="fair:4", **asked, **sizes)
    assert study.trials["status"][0] == "reached"
    last = study.curves.iloc[-1]
    assert last["reads"] <= last["examples"] / 4 + 4
