"""From the bytes of an audio file to the stretch of speech that is cloned."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from vox8.audio.downmix import downmix
from vox8.audio.pcm import Samples
from vox8.errors import InvalidInput

MAX_CLIP_BYTES = 50 * 2**20
MAX_CLIP_SECONDS = 120
MAX_CLIP_RATE = 768_000  # The resampler's filter grows with the rate, so a damaged header could cost minutes.
USED_SECONDS = 30
SHORTEST_SECONDS = 0.5
SILENCE = 1e-3  # a peak below this, 60 dB under full scale, is no sound

log = logging.getLogger(__name__)

# Playlists and the like, which name other files, are not among these; nor may any protocol be opened.
_OPEN_OPTIONS = {
    "format_whitelist": "wav,w64,mp3,mov,flac,ogg,matroska,aac,aiff,caf,au,amr,asf",
    "protocol_whitelist": "none",
    # A WAV file's many small frames, and searching them for a hidden codec, would take most of the time.
    "max_size": "32768",
    "max_probe_packets": "1",
}
# Only WAV's demuxer takes `max_size`, which later PyAV releases remark on.
warnings.filterwarnings("ignore", "The demuxer did not use", module=__name__)
_UNREADABLE = "the clip is not audio that can be read: use WAV, mp3, m4a, flac, ogg or webm"
_MOST_PARTS = 256  # with a rate or a layout of their own, each of which needs a new resampler
_MOST_CHANNELS = 8  # that are held apart until the end; more would take too much memory
_FRAMES_A_SECOND = 50
_MARGIN_FRAMES = 20  # of the silence around the speech, which holds its breaths
_EARLIEST_CUT_SECONDS = 24


class DecodedClip(NamedTuple):
    samples: Samples
    complete: bool  # no speech was cut off, so its transcript still matches
    ends_cleanly: bool  # it does not stop within a word, which the model would finish before it starts the text


def read_clip(data: bytes, rate: int) -> DecodedClip:
    if len(data) > MAX_CLIP_BYTES:
        raise InvalidInput(f"the clip is larger than {MAX_CLIP_BYTES // 2**20} MiB")
    if not data:
        raise InvalidInput("the clip is empty")
    samples = _decode(data, rate)
    if not np.isfinite(samples).all():
        raise InvalidInput("the clip is damaged: some of its samples are not numbers")
    if np.ptp(samples) < 2 * SILENCE:
        raise InvalidInput("the clip is silent")
    recording = trim(samples / max(1, np.abs(samples).max()), rate)
    if len(recording.samples) < SHORTEST_SECONDS * rate:
        raise InvalidInput(f"the clip is shorter than {SHORTEST_SECONDS} s; 5 to 30 s of speech clone best")
    if not recording.complete:
        log.warning(
            "a clip lasts %.0f s: only the first %.0f s are used, without its transcript",
            len(samples) / rate,
            len(recording.samples) / rate,
        )
    return recording


def trim(samples: Samples, rate: int) -> DecodedClip:
    """Drops long silence at either end, and ends a long clip at a quiet moment."""
    frame = rate // _FRAMES_A_SECOND
    levels = np.pad(samples, (-len(samples) % frame, 0), "edge").reshape(-1, frame).std(1)
    sounding = np.flatnonzero(levels >= levels.max() / 100)
    start, end = max(0, sounding[0] - _MARGIN_FRAMES), min(len(levels), sounding[-1] + 1 + _MARGIN_FRAMES)
    longest = start + USED_SECONDS * _FRAMES_A_SECOND
    complete = sounding[-1] < longest
    if not complete:
        earliest = start + _EARLIEST_CUT_SECONDS * _FRAMES_A_SECOND
        end = earliest + np.convolve(levels[earliest:longest], np.ones(5), "valid").argmin() + 3
    end = min(end, longest)
    ends_cleanly = levels[end - 1] <= np.percentile(levels[start:end], 90) / 5
    return DecodedClip(samples[start * frame : end * frame], bool(complete), bool(ends_cleanly))


def _decode(data: bytes, rate: int) -> Samples:
    import av

    parts: list[Samples] = []
    # Windows writes tags in its own code page. Later PyAV releases bear that unasked.
    tags: dict[str, Any] = {"metadata_errors": "ignore"} if hasattr(av.container.Container, "metadata_errors") else {}
    try:
        with av.open(BytesIO(data), "r", container_options=_OPEN_OPTIONS, **tags) as container:
            if not container.streams.audio:
                raise InvalidInput("the clip has no audio track")
            if not container.streams.audio[0].codec_context:  # PyAV would crash the process on the first packet.
                raise InvalidInput(_UNREADABLE)
            # Joined mp3 files may change rate or layout midway.
            runs = groupby(_frames(container), lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name))
            for _, frames in runs:
                if len(parts) == _MOST_PARTS:
                    raise InvalidInput(_UNREADABLE)
                parts.append(_mono(frames, rate))
    except (av.FFmpegError, ValueError, OSError):
        raise InvalidInput(_UNREADABLE) from None
    if not any(map(len, parts)):
        raise InvalidInput("the clip is empty")
    return np.concatenate(parts)


def _frames(container: Any) -> Iterator[Any]:
    import av

    seconds = 0.0
    for packet in container.demux(audio=0):
        with suppress(av.InvalidDataError):  # Tags and cover art often trail an mp3's last frame.
            for frame in packet.decode():
                if frame.sample_rate > MAX_CLIP_RATE:
                    raise InvalidInput(f"the clip's sample rate is above {MAX_CLIP_RATE // 1000} kHz")
                seconds += frame.samples / max(1, frame.sample_rate)
                if seconds > MAX_CLIP_SECONDS + 0.2:  # EncoderPool pad the end.
                    raise InvalidInput(
                        f"the clip is longer than {MAX_CLIP_SECONDS} s; cut it to {USED_SECONDS} s or less"
                    )
                yield frame


def _mono(frames: Iterable[Any], rate: int) -> Samples:
    """Resamples and downmixes frames that share one rate and layout."""
    import av

    resampler, blocks = av.AudioResampler("flt", rate=rate), []
    for frame in chain(frames, [None]):
        for each in resampler.resample(frame):
            block = each.to_ndarray().reshape(each.samples, -1)
            blocks.append(block if block.shape[1] <= _MOST_CHANNELS else block.mean(1, keepdims=True))
    return downmix(np.concatenate(blocks)) if blocks else np.zeros(0, np.float32)
