"""Finding channels of inverted polarity, which a listener hears but which cancel when they are mixed to mono.

Channels are compared in short blocks by their agreement, 2·Σab / (Σa² + Σb²): 1 for equal channels, 0 for unrelated or
silent ones, and -1 for two that cancel. Their mix keeps (1 + agreement) / 2 of their mean power.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import av
import numpy as np

BLOCK = 0.02  # seconds
BLOCKS_AT_ONCE = 250
SILENCE = 1e-8  # a power of -80 dB; quieter blocks are no evidence either way
SWITCH_COST = 0.05  # seconds of full agreement that a change of polarity must gain
# A stretch is inverted if it holds this many seconds of sound that agrees this little. Reverberation and stereo
# effects make ordinary channels disagree too, but only briefly or weakly.
EVIDENCE = ((0.25, -0.95), (1.0, -0.8), (5.0, -0.5))
THROUGHOUT = -0.2  # a channel that agrees this little over the whole stream is inverted, except in such stretches
FURTHER_EVIDENCE = (5.0, THROUGHOUT)  # is enough in a channel that is known to be inverted somewhere


class Inversion(NamedTuple):
    """An inverted stretch of one channel. Samples are counted as they leave the decoder, from the stream's start."""

    channel: int
    first_sample: int
    stop_sample: int


def find_inversions(frames: Iterable[av.AudioFrame]) -> tuple[Inversion, ...]:
    """Return the stretches of each channel that oppose an earlier channel."""
    found: list[Inversion] = []
    first = 0
    for (_, _, rate), alike in groupby(frames, _form):
        head = next(alike)
        block = max(1, round(BLOCK * rate))
        # The mix leaves out the subwoofer.
        channels = [number for number, channel in enumerate(head.layout.channels) if channel.name != "LFE"]
        products, count = [], 0
        for samples in _as_floats(chain([head], alike), block * BLOCKS_AT_ONCE):
            count += len(samples)
            products.append(_mean_products(samples.T[channels], block))
        if products:
            for channel, start, stop in _inverted_blocks(np.concatenate(products)):
                found.append(Inversion(channels[channel], first + start * block, first + min(stop * block, count)))
        first += count
    return tuple(found)


def restore_polarity(frames: Iterable[av.AudioFrame], inversions: Sequence[Inversion]) -> Iterator[av.AudioFrame]:
    """Yield the same frames as floats, with the inverted stretches turned back."""
    channels, firsts, stops = np.array(inversions).T
    done = 0
    for _, alike in groupby(frames, _form):
        converter = av.AudioResampler("flt")
        for frame in alike:
            samples = np.concatenate([_samples(floats) for floats in converter.resample(frame)])
            for at in np.flatnonzero((firsts < done + len(samples)) & (stops > done)):
                samples[max(firsts[at] - done, 0) : stops[at] - done, channels[at]] *= -1
            done += len(samples)
            restored = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", frame.layout)
            restored.rate, restored.time_base, restored.pts = frame.rate, frame.time_base, frame.pts
            yield restored


def _form(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.rate


def _samples(frame: av.AudioFrame) -> np.ndarray:
    """Return (samples, channels) from a frame of interleaved floats."""
    return frame.to_ndarray().reshape(frame.samples, -1)


def _as_floats(frames: Iterable[av.AudioFrame], length: int) -> Iterator[np.ndarray]:
    converter = av.AudioResampler("flt", frame_size=length)
    for frame in chain(frames, [None]):
        yield from map(_samples, converter.resample(frame))


def _mean_products(samples: np.ndarray, block: int) -> np.ndarray:
    """Return each block's mean products, (blocks, channels, channels), from (channels, samples)."""
    padded = np.pad(samples, ((0, 0), (0, -samples.shape[1] % block)))
    blocks = padded.reshape(len(samples), padded.shape[1] // block, block).swapaxes(0, 1)
    with np.errstate(all="ignore"):  # the reader refuses values that are not numbers
        return np.nan_to_num(blocks @ blocks.swapaxes(1, 2) / block, posinf=0, neginf=0)


def _inverted_blocks(products: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Each inverted stretch's channel, first block and stop. A channel follows the earlier one that is most like it."""
    powers = np.diagonal(products, axis1=1, axis2=2)
    signs = np.ones(powers.shape, np.float32)
    for channel in range(1, powers.shape[1]):
        shared = 2 * products[:, channel, :channel] * signs[:, :channel]
        total = powers[:, :channel] + powers[:, [channel]]
        agreements = shared / np.maximum(total, SILENCE) * (total > SILENCE)
        # Of two that are as alike, the earlier wins, so that the choice does not flicker.
        closest = np.arange(len(shared)), (np.abs(agreements) - 0.01 * np.arange(channel)).argmax(axis=1)
        agreement, shared, total = agreements[closest], shared[closest], total[closest]
        usual = -1 if shared.sum() < THROUGHOUT * total.sum() and agreement.any() else 1
        signs[:, channel] = usual
        stretches = np.array(_opposed_stretches(usual * agreement), int).reshape(-1, 2)
        seconds = np.array([np.count_nonzero(total[start:stop] > SILENCE) * BLOCK for start, stop in stretches])
        # By power, so that the quiet ends of words and notes count for little.
        overall = np.array([usual * shared[start:stop].sum() / total[start:stop].sum() for start, stop in stretches])
        opposed = np.any([(seconds >= least) & (overall <= limit) for least, limit in EVIDENCE], axis=0)
        if usual < 0 or opposed.any():
            opposed |= (seconds >= FURTHER_EVIDENCE[0]) & (overall <= FURTHER_EVIDENCE[1])
        for start, stop in stretches[opposed]:
            signs[start:stop, channel] = -usual
        for start, stop in _stretches(signs[:, channel] < 0):
            yield channel, start, stop


def _opposed_stretches(agreement: np.ndarray) -> list[tuple[int, int]]:
    """Where the path that gains the most agreement, less the cost of its switches, is inverted (Viterbi)."""
    if agreement.min() > THROUGHOUT:
        return []
    cost = 2 * SWITCH_COST / BLOCK
    leads, lead = [], 0.0  # of the best path that ends inverted over the best that does not
    for value in agreement.tolist():
        lead = min(max(lead, -cost), cost) - 2 * value
        leads.append(lead)
    inverted = [lead > 0]
    for lead in leads[-2::-1]:
        inverted.append(lead > 0 if abs(lead) > cost else inverted[-1])
    return _stretches(np.array(inverted[::-1]))


def _stretches(holds: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
