"""Which files make up a ZONOS2 model. Importing this module does not import torch."""

from pathlib import Path

from vox8.errors import LoadError
from vox8.loading.hub import configure_hub

GGUF_REPO = "Zyphra/ZONOS2-GGUF"
CODEC = ("dac.gguf", "dac_44khz/model.safetensors")
SPEAKER_ENCODER = ("spk-encoder.gguf", "speaker_encoder/model.safetensors")

# Experts are held at 8 bits, so a larger file than Q8_0 takes longer to read and gains next to nothing.
_GGUF_PREFERENCE = ("q8_0", "f16", "q6_k", "q5_k", "q4_k")


def find_backbone(path: Path) -> Path | None:
    """The backbone's file in a folder, or `path` if that is a file. None if the folder holds another family."""
    if path.is_file():
        return path
    if (path / "params.json").is_file():
        for name in ("model.safetensors", "model.pth"):
            if (path / name).is_file():
                return path / name
    ggufs = [file for file in sorted(path.glob("*.gguf")) if file.name not in (CODEC[0], SPEAKER_ENCODER[0])]
    preferred = [file for kind in _GGUF_PREFERENCE for file in ggufs if kind in file.name.lower()]
    if found := [*path.glob("zonos2*.safetensors"), *([] if (path / "config.json").exists() else preferred + ggufs)]:
        return found[0]
    if (path / "params.json").is_file() and not (path / "config.json").exists():
        raise LoadError(f"{path} has a params.json, but no model.pth or model.safetensors")
    return None


def find_companion(folder: Path, names: tuple[str, ...]) -> Path:
    """The codec's or the speaker encoder's file. The native checkpoint has neither, so the GGUF set's serve."""
    for name in names:
        if (folder / name).is_file():
            return folder / name
    from huggingface_hub import hf_hub_download

    configure_hub()
    try:
        return Path(hf_hub_download(GGUF_REPO, names[0]))
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise LoadError(f"{folder} has no {names[0]}, and {GGUF_REPO} did not give it: {reason}") from None
