"""The load options that only concern LocalAI."""

from pydantic import Field

from vox8.settings import Options


class BackendOptions(Options):
    """The backend's own options, which docs/localai.md describes."""

    clip_dirs: str = Field(default="", description="More folders whose clips a caller may name, separated by `:`.")
    staged_clips: bool = Field(default=True, description="`false` admits only voice profiles from a frontend.")
    reply_lock: str = Field(default="", description="A lock file that the replicas on several workers share.")
    reply_gap: float = Field(default=0.5, ge=0, le=60, description="Seconds between a worker's whole replies.")


class HostOptions(Options):
    """Names that the stock backend or the host itself put among a model's options."""

    prompt_text: str = Field(default="", description="The stock name for `ref_text`.")
    denoise: bool = Field(default=False, description="Only `false`: there is no denoiser.")
    streaming: bool = Field(default=False, description="Whole and streamed audio are the same here.")
    voice_cloning: bool = Field(default=True, description="Read by the host.")


class LlamaOptions(Options):
    """llama.cpp's settings, which some LocalAI releases add whatever the backend is. They are ignored."""

    use_jinja: bool = Field(default=True, description="Added for a GGUF file by 4.0 and 4.1.")
    cache_reuse: int = Field(default=0, description="Added by 4.5.0 to 4.7.0.")
    parallel: int = Field(default=1, description="Added by 4.5.0 to 4.7.0, from the GPU's memory.")
