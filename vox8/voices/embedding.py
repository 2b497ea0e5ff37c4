"""Speaker embeddings as ZONOS2's own tools save them: `.npy` or `.npz`, of one vector or of several to average."""

import zipfile
import zlib
from io import BytesIO

import numpy as np

from vox8.audio.pcm import Samples
from vox8.errors import InvalidInput

_ARRAY, _ARCHIVE = b"\x93NUMPY", b"PK\x03\x04"
_LARGEST = 2**23  # bytes: a thousand vectors


def is_embedding(data: bytes) -> bool:
    return data.startswith((_ARRAY, _ARCHIVE))


def read_embedding(data: bytes) -> Samples:
    try:
        if data.startswith(_ARCHIVE):
            with zipfile.ZipFile(BytesIO(data)) as archive:
                if len(archive.namelist()) != 1:
                    raise InvalidInput(f"an .npz voice must hold one array, not {len(archive.namelist())} files")
                data = archive.open(archive.namelist()[0]).read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise InvalidInput(f"the speaker embedding is larger than {_LARGEST // 2**20} MiB")
        vectors = np.lib.format.read_array(BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidInput(f"the voice is neither audio nor a NumPy array that can be read: {error}") from None
    if vectors.dtype.kind != "f" or vectors.ndim not in (1, 2) or not vectors.size:
        raise InvalidInput(f"a speaker embedding is one or more rows of floats, not {vectors.dtype} {vectors.shape}")
    vector = np.atleast_2d(vectors).mean(0, np.float64).astype(np.float32)
    if not np.isfinite(vector).all():
        raise InvalidInput("the speaker embedding is damaged: some of its values are not numbers")
    return vector
