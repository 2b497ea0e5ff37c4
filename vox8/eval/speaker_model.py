"""Speaker embeddings from any x-vector model that transformers can load, such as microsoft/wavlm-base-plus-sv."""

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

from vox8.audio.pcm import Samples
from vox8.errors import LoadError
from vox8.loading.checkpoint import some_of
from vox8.loading.hub import configure_hub


class SpeakerModel:
    def __init__(self, model: str) -> None:
        configure_hub()
        try:
            self._features = AutoFeatureExtractor.from_pretrained(model, trust_remote_code=False)
            self._model, loading = AutoModelForAudioXVector.from_pretrained(
                model, trust_remote_code=False, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise LoadError(f"cannot load the speaker model {model}: {' '.join(str(error).split())}") from None
        # transformers would fill them with random numbers, and the similarities would mean nothing.
        if missing := [name for name in loading["missing_keys"] if not name.endswith("masked_spec_embed")]:
            raise LoadError(f"{model} was not trained to tell speakers apart: it lacks {some_of(missing)}")

    def embed(self, samples: Samples, sample_rate: int) -> NDArray[np.float32]:
        """A speaker embedding of unit length, so that a dot product is a cosine."""
        rate = self._features.sampling_rate
        resampled = soxr.resample(samples, sample_rate, rate)
        a_second_or_more = np.resize(resampled, max(len(resampled), rate))  # The model's convolutions need the room.
        with torch.inference_mode():
            output = self._model(**self._features(a_second_or_more, sampling_rate=rate, return_tensors="pt"))
        return torch.nn.functional.normalize(output.embeddings[0].float(), dim=0).numpy()
