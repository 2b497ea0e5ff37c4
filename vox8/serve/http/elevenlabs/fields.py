"""From ElevenLabs' settings to ours. Those that are declared and never read have no meaning here."""

import re
from collections.abc import Collection
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from vox8.audio.encode import FORMATS, Format
from vox8.serve.http.errors import Refusal
from vox8.serve.http.fields import OWN_MODEL

_RATES = (8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_MP3S = ((22_050, 32), (24_000, 48), *((44_100, kilobits) for kilobits in (32, 64, 96, 128, 192)))
OUTPUT_FORMATS: dict[str, tuple[Format, int]] = {
    **{f"mp3_{rate}_{kilobits}": (FORMATS["mp3"].at_bit_rate(kilobits * 1000), rate) for rate, kilobits in _MP3S},
    **{f"opus_48000_{each}": (FORMATS["opus"].at_bit_rate(each * 1000), 48_000) for each in (32, 64, 96, 128, 192)},
    **{f"pcm_{rate}": (FORMATS["pcm_s16le"], rate) for rate in _RATES},
    **{f"wav_{rate}": (FORMATS["wav"], rate) for rate in _RATES},
    **{name: (FORMATS[name], 8000) for name in ("ulaw_8000", "alaw_8000")},
}
_THEIR_MODELS = re.compile(r"eleven_\w+")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class VoiceSettings(_Strict):
    speed: float | None = None
    stability: float | None = None
    similarity_boost: float | None = None
    style: float | None = None
    use_speaker_boost: bool | None = None
    clone_strength: float | None = None


class _Voiced(_Strict):
    voice_settings: VoiceSettings = VoiceSettings()
    pronunciation_dictionary_locators: list[Any] = Field(default=[], max_length=0)  # Nothing here could find them.

    def voice_options(self) -> dict[str, object]:
        return {} if self.voice_settings.speed is None else {"speed": self.voice_settings.speed}


class _Settings(_Strict):
    """What is in an HTTP request's query and body, and in a WebSocket's query."""

    model_id: str = OWN_MODEL
    output_format: str = "mp3_44100_128"
    language_code: str | None = None
    seed: int | None = None
    apply_text_normalization: Literal["auto", "on", "off"] = "auto"
    apply_language_text_normalization: bool = False
    enable_logging: bool = True
    optimize_streaming_latency: int = 0

    def resolve(self, voice: str, own_names: Collection[str]) -> tuple[dict[str, object], Format]:
        """The speech options and the format."""
        model = self.model_id.lower()
        if model not in (OWN_MODEL, *own_names) and not _THEIR_MODELS.fullmatch(model):
            raise Refusal(404, "model_not_found", f"there is no model {model!r:.60}; use {OWN_MODEL}", "model_id")
        if self.output_format not in OUTPUT_FORMATS:
            message = f"output_format {self.output_format!r:.60} is none of {', '.join(OUTPUT_FORMATS)}"
            raise Refusal(400, "invalid_output_format", message, "output_format")
        audio_format, rate = OUTPUT_FORMATS[self.output_format]
        normalize = {"on": True, "off": False}.get(self.apply_text_normalization)
        options = {"seed": self.seed, "language": self.language_code, "normalize": normalize}
        given = {name: value for name, value in options.items() if value is not None}
        return {"voice": voice, "sample_rate": rate, **given}, audio_format


class SpeechFields(_Settings, _Voiced):
    text: str
    previous_text: str = ""
    next_text: str = ""
    previous_request_ids: list[str] = []
    next_request_ids: list[str] = []
    use_pvc_as_ivc: bool = False


class SocketQuery(_Settings):
    auto_mode: bool = False  # Each message is a whole sentence or phrase.
    sync_alignment: bool = False
    enable_ssml_parsing: bool = False
    inactivity_timeout: float = 0
    api_key: str = ""  # The guards have read it.


class SocketMessage(_Voiced):
    text: str | None = None
    flush: bool = False
    try_trigger_generation: bool = False
    generation_config: dict[str, Any] = {}
    # Too late to count: the guards decide at the handshake.
    xi_api_key: str = ""
    dashed_key: str = Field(default="", alias="xi-api-key")
    authorization: str = ""


class ContextMessage(SocketMessage):
    context_id: str = Field(default="", max_length=256)
    close_context: bool = False
    close_socket: bool = False
