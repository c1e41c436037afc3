"""Log-mel features and SpecAugment (Park et al., 2019), in JAX. Padding changes neither."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.errors import InputError

Clips = Mapping[str, jax.Array]
_FRAME_SECONDS, _HOP_SECONDS, _PRE_EMPHASIS = 0.025, 0.01, 0.97
_LOWEST_HERTZ, _HIGHEST_SHARE = 125, 0.95
_WIDEST_BAND, _LONGEST_GAP = 27 / 80, 0.05


def frame_count(samples: jax.Array | np.ndarray, sample_rate: int) -> jax.Array:
    """The frames that lie whole within a clip. A shorter clip than one frame has one."""
    size, hop = round(_FRAME_SECONDS * sample_rate), round(_HOP_SECONDS * sample_rate)
    return jnp.maximum(samples - size, 0) // hop + 1


@dataclass(frozen=True)
class LogMel:
    """Hann frames of 25 ms every 10 ms. Each bin is standardised by its `mean` and `deviation`."""

    sample_rate: int
    bins: int
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)

    def __call__(self, clips: Clips) -> tuple[jax.Array, jax.Array]:
        """The features `(clips, frames, bins)` of 16-bit `audio`, and each clip's real frames.

        Padding is 0, and so is what `spec_augment` has chosen to hide.
        """
        size, hop = (round(x * self.sample_rate) for x in (_FRAME_SECONDS, _HOP_SECONDS))
        audio = jnp.float32(clips["audio"])
        audio = audio.at[:, 1:].add(-_PRE_EMPHASIS * audio[:, :-1])
        # A frame is three hops side by side, cut short. That needs no gather.
        frames, spanned = max(audio.shape[1] - size, 0) // hop + 1, -(-size // hop)
        wanted = (frames + spanned - 1) * hop
        hops = jnp.pad(audio, ((0, 0), (0, wanted)))[:, :wanted].reshape(len(audio), -1, hop)
        windows = jnp.concatenate([hops[:, i : i + frames] for i in range(spanned)], axis=-1)
        points = 1 << (size - 1).bit_length()
        spectrum = jnp.fft.rfft(windows[..., :size] * np.hanning(size + 1)[:-1], points)
        power = jnp.square(spectrum.real) + jnp.square(spectrum.imag)
        energy = jnp.matmul(power, self._filters(points), precision="highest")
        values = (jnp.log(jnp.maximum(energy, 1)) - np.array(self.mean)) / np.array(self.deviation)
        lengths = frame_count(clips["audio_length"], self.sample_rate)
        times = (jnp.arange(frames) + 0.5) / lengths[:, None]
        shown = (times < 1)[..., None]
        if "gaps" in clips:
            pitches = (jnp.arange(self.bins)[None] + 0.5) / self.bins
            shown &= _outside(times, clips["gaps"])[..., None]
            shown &= _outside(pitches, clips["bands"])[:, None]
        return jnp.where(shown, values, 0), lengths

    def fitted(self, clips: Mapping[str, np.ndarray]) -> "LogMel":
        """With the mean and the deviation of these clips' real frames."""
        values, lengths = map(np.asarray, jax.jit(LogMel(self.sample_rate, self.bins))(clips))
        real = values[np.arange(values.shape[1]) < lengths[:, None]].astype(np.float64)
        deviation = np.maximum(real.std(axis=0), 1e-3)
        return replace(self, mean=tuple(real.mean(axis=0)), deviation=tuple(deviation))

    def _filters(self, points: int) -> np.ndarray:
        """Triangles that are evenly spaced in mels, as a matrix `(frequencies, bins)`."""
        top = self.sample_rate / 2
        mels = np.log1p(np.linspace(0, top, points // 2 + 1) / 700)
        ends = np.log1p(np.array([_LOWEST_HERTZ, _HIGHEST_SHARE * top]) / 700)
        centres, step = np.linspace(ends[0], ends[1], self.bins + 2, retstep=True)
        return np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / step, 0).astype(np.float32)


def spec_augment(
    key: jax.Array, example: Clips, frequency_masks: int = 2, time_masks: int = 10
) -> Clips:
    """Chooses `bands` of up to 27 in 80 bins, and `gaps` of up to 5% of the clip, to hide.

    The features are computed in the model, so only the choice is made here.
    """
    if min(frequency_masks, time_masks) < 0:
        raise InputError("Set frequency_masks and time_masks to 0 or more.")
    band_key, gap_key = jax.random.split(key)
    bands = _spans(band_key, frequency_masks, _WIDEST_BAND)
    return {**example, "bands": bands, "gaps": _spans(gap_key, time_masks, _LONGEST_GAP)}


def _spans(key: jax.Array, count: int, longest: float) -> jax.Array:
    """The start and the stop of each, between 0 and 1."""
    draws = jax.random.uniform(key, (2, count))
    starts = (1 - longest * draws[0]) * draws[1]
    return jnp.stack([starts, starts + longest * draws[0]], axis=-1)


def _outside(places: jax.Array, spans: jax.Array) -> jax.Array:
    inside = (spans[..., :1] <= places[:, None]) & (places[:, None] < spans[..., 1:])
    return ~inside.any(axis=1)
