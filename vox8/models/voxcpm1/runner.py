"""VoxCPM 1.x behind the runner interface. The package makes the patches, one segment at a time."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vox8.audio.pcm import Samples
from vox8.errors import InvalidInput
from vox8.models.flow_options import FlowOptions
from vox8.models.interface import NO_OUTPUT, ClipFeatures, RunnerInfo, SegmentRequest, StepOutput
from vox8.runtime.device import working_on
from vox8.text.duration import expected_seconds

_PATCHES_A_CHUNK = 4  # after the first: each chunk decodes the vocoder's whole reach again
_RESIDUAL_REACH = 6 * (1 + 3 + 9)  # samples that a decoder block's three dilated convolutions look back


@dataclass(frozen=True)
class Prompt:
    segment: SegmentRequest
    tokens: list[int]
    clip: NDArray[np.float32]  # [patches, frames, values]; no patches for a new speaker
    limit: int  # patches


class VoxCPM1Runner:
    def __init__(self, model: Any, info: RunnerInfo) -> None:
        self.info = info
        self._model, self._device = model, torch.device(model.device)
        self._outputs: Generator[StepOutput, None, None] | None = None
        self._noise = torch.Generator(self._device)
        # The package passes its solver no temperature.
        self._solver_options = solver_options = {"temperature": 1.0}
        model.feat_decoder.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | solver_options), with_kwargs=True
        )

    def encode_clip(self, samples: Samples) -> ClipFeatures:
        model = self._model
        padded = np.pad(samples, (-len(samples) % (model.patch_size * model.chunk_size), 0))
        with working_on(self._device), torch.inference_mode():
            latents = model.audio_vae.encode(torch.from_numpy(padded)[None].to(self._device), model.sample_rate)
            return {"continuation": latents[0].T.reshape(-1, model.patch_size * model.feat_dim).cpu().numpy()}

    def prepare(self, segment: SegmentRequest) -> Prompt:
        model, options = self._model, FlowOptions.of(segment.options)
        values = model.patch_size * model.feat_dim
        clip = (
            segment.clip.get("continuation", NO_OUTPUT.samples) if segment.clip else np.zeros((0, values), np.float32)
        )
        if clip.shape[1:] != (values,):
            raise InvalidInput("the voice was not encoded by this model")
        if segment.clip and (segment.mode != "continuation" or not segment.transcript):
            raise InvalidInput("VoxCPM 1.x clones only by continuation, which needs the clip's words in ref_text")
        try:
            tokens = [*model.text_tokenizer(segment.transcript + segment.text), model.audio_start_token]
        except ValueError:
            raise InvalidInput("the text is not valid Unicode") from None
        spoken, room = len(model.text_tokenizer(segment.text)), model.config.max_length - len(tokens) - len(clip)
        if room <= spoken:
            raise InvalidInput("the voice and the text fill the context: use a shorter clip or raise that option")
        cap = options.runaway_patches(expected_seconds(segment.text), spoken, self.info.step_seconds)
        limit = min(cap, room, options.max_steps or room)
        return Prompt(segment, tokens, clip.reshape(-1, model.patch_size, model.feat_dim), limit)

    def start(self, slot: int, prompt: Prompt) -> None:
        self._noise.manual_seed(prompt.segment.seed)
        self._solver_options["temperature"] = prompt.segment.options.temperature
        self._outputs = self._speak(prompt)

    def step(self, slots: Sequence[int]) -> Callable[[], Sequence[StepOutput]]:
        """Runs one patch. The package draws noise from the default generator, so that gets the segment's state."""
        assert self._outputs is not None
        on_gpu = self._device.type == "cuda"
        default = torch.cuda.default_generators[self._device.index] if on_gpu else torch.default_generator
        others = default.get_state()
        default.set_state(self._noise.get_state())
        try:
            with working_on(self._device), torch.inference_mode():
                output = next(self._outputs, NO_OUTPUT)
        finally:
            self._noise.set_state(default.get_state())
            default.set_state(others)
        return lambda: [output]

    def release(self, slot: int) -> None:
        self._outputs = None

    def memory(self) -> Mapping[str, int]:
        return {"weights": sum(weight.nbytes for weight in self._model.parameters())}

    def _speak(self, prompt: Prompt) -> Generator[StepOutput, None, None]:
        """One output a patch. `history` is what the package has: the clip's last patches, then the new ones."""
        options, made, unsent = FlowOptions.of(prompt.segment.options), 0, 0
        patches = self._model.inference_streaming(
            *self._positions(prompt),
            max_len=prompt.limit,
            inference_timesteps=options.inference_timesteps,
            cfg_value=options.cfg_value,
        )
        for _, history in patches:
            made, unsent = made + 1, unsent + 1
            if made == 1 or unsent == _PATCHES_A_CHUNK:
                samples, unsent = self._decode(history, unsent), 0
                yield StepOutput(samples)
            else:
                yield NO_OUTPUT
        ran_away = made == prompt.limit and made != options.max_steps
        yield StepOutput(
            self._decode(history, unsent) if unsent else NO_OUTPUT.samples, "runaway" if ran_away else "done"
        )

    def _positions(self, prompt: Prompt) -> list[torch.Tensor]:
        """Tokens, where they count, patches, and where those count, as a batch of one."""
        words, clip = len(prompt.tokens), torch.tensor(prompt.clip)
        is_text = (torch.arange(words + len(clip)) < words).int()
        patches = torch.cat([clip.new_zeros(words, *clip.shape[1:]), clip]).to(self._model.stop_head.weight.dtype)
        tokens = torch.tensor(prompt.tokens + [0] * len(clip))
        return [tensor[None].to(self._device) for tensor in (tokens, is_text, patches, 1 - is_text)]

    def _decode(self, history: list[torch.Tensor], count: int) -> Samples:
        """The last `count` patches, as decoding the whole segment would give them."""
        model = self._model
        before = math.ceil(_vocoder_reach(model.audio_vae.decoder_rates) / model.patch_size)
        latents = torch.cat(history[-count - before :], dim=1).flatten(1, 2).mT.float()  # [1, values, frames]
        return model.audio_vae.decode(latents)[0, 0, -count * model.patch_size * model.chunk_size :].cpu().numpy()


def _vocoder_reach(rates: Sequence[int]) -> float:
    """Latent frames before its own that a sample depends on."""
    reach, upsampling = 6.0, 1
    for rate in rates:
        reach += 1 / upsampling + _RESIDUAL_REACH / (upsampling * rate)
        upsampling *= rate
    return reach + 6 / upsampling
