"""Class folders of video clips. A read decodes a whole clip, and keeps evenly spread frames."""

import io
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from echo_bench.data.checks import Unreadable
from echo_bench.data.dataset import Batch, Data
from echo_bench.data.images.decode import MAX_PIXELS
from echo_bench.data.images.folders import read_folders, roles
from echo_bench.data.images.stored import ImageFiles
from echo_bench.data.intake import Intake
from echo_bench.errors import InputError, import_extra
from echo_bench.text_files import EXCEL

MAX_FRAMES = 20_000
# FFmpeg knows more, among them playlists, for which it would open other files and addresses.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,h264,asf,flv,ogg"}


def load_clips(
    path: str | None,
    frames: int,
    size: int,
    *,
    keep_decoded: bool = True,
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    """Examples with a uint8 `video` of shape (frames, size, size, 3), and an int32 `label`.

    Each frame is the central square of the picture, upright. The options are `load_images`'s.
    """
    _import_av()
    if min(frames, size) < 1:
        raise InputError(f"A clip needs at least 1 frame of 1 pixel, not {frames} of {size}.")
    intake = Intake("class folders of video clips", "clips", splits, skip_unreadable, EXCEL)
    found = read_folders(intake.open(path), roles(intake, ClipFiles), ClipFiles)
    kept: Any = Frames(frames, size)
    return found.as_data(intake, kept, kept, keep_decoded)


class Frames(NamedTuple):
    """What is kept of a clip, as a `Square` says of an image."""

    frames: int
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames, self.size, self.size, 3

    @property
    def at_least(self) -> "Frames":
        """What a clip is opened with."""
        return self


class Clip(NamedTuple):
    """An example before decoding, as a `Picture` is."""

    source: bytes | str
    name: str
    label: int

    def open(self, kept: Frames | int) -> np.ndarray:
        """Given a number, the frames are only to tell copies by."""
        av = _import_av()
        try:
            file = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source
            with av.open(file, container_options=_CONTAINERS) as container:
                return _decoded(container, kept if isinstance(kept, Frames) else Frames(4, 16))
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Unreadable(self.name, f"it cannot be read as a clip ({cause})") from error

    def example(self, kept: Frames, video: np.ndarray | None = None) -> Batch:
        return {"video": self.open(kept) if video is None else video} | self.labels(video)

    def labels(self, video: object) -> Batch:
        return {"label": np.asarray(self.label, np.int32)}


@dataclass(frozen=True)
class ClipFiles(ImageFiles):
    SUFFIXES = (
        ".mp4",
        ".m4v",
        ".mov",
        ".mkv",
        ".webm",
        ".avi",
        ".mpg",
        ".mpeg",
        ".wmv",
        ".flv",
        ".ogv",
    )

    def picture(self, index: int) -> Any:
        source, name, label, _ = super().picture(index)
        return Clip(source, name, label)  # type: ignore[arg-type]


def _import_av() -> ModuleType:
    return import_extra("av", "video", "Reading video")


def _decoded(container: Any, kept: Frames) -> np.ndarray:
    if not container.streams.video:
        raise ValueError("it has no picture")
    stream, packets = container.streams.best("video"), []
    # Few containers state the number of frames, and counting packets decodes nothing.
    for packet in container.demux(stream):
        packets.append(packet)
        if len(packets) > MAX_FRAMES + 1:
            raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames")
    shown = sum(x.size > 0 and not x.is_discard for x in packets)
    if not shown or len(packets) < stream.frames // 2 or any(x.is_corrupt for x in packets):
        raise ValueError("it is empty or cut off")
    decoder = stream.codec_context
    if decoder.width * decoder.height > MAX_PIXELS:
        raise ValueError(f"it is over the limit of {MAX_PIXELS // 10**6} million pixels")
    # Workers decode clips side by side, which is faster than threads within one.
    decoder.thread_count = 1
    wanted = ((np.arange(kept.frames) + 0.5) * shown / kept.frames).astype(int)
    squares, scaler = list[np.ndarray](), _import_av().video.reformatter.VideoReformatter()
    for number, frame in enumerate(frame for packet in packets for frame in packet.decode()):
        if times := np.count_nonzero(wanted == number):
            squares += [_square(frame, kept.size, stream.sample_aspect_ratio or 1, scaler)] * times
    if 2 * len(squares) < kept.frames:
        raise ValueError("most of its frames are damaged")
    # A clip that was cut between key frames has a few packets that give no frame.
    return np.stack(squares + squares[-1:] * (kept.frames - len(squares)))


def _square(frame: Any, size: int, pixel_aspect: float, scaler: Any) -> np.ndarray:
    sides = np.array([frame.width * float(pixel_aspect), frame.height])
    width, height = np.round(sides * size / sides.min()).astype(int).tolist()
    pixels = scaler.reformat(
        frame, width, height, "rgb24", interpolation="BILINEAR", threads=1
    ).to_ndarray()
    left, top = (width - size) // 2, (height - size) // 2
    return np.rot90(pixels[top : top + size, left : left + size], round(frame.rotation / 90))
