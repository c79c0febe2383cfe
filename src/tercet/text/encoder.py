"""Texts as vectors, by sentence-transformers, which is an optional extra."""

from typing import Any

import numpy as np

from tercet.errors import InputError

_BATCH, _MOST_TOKENS = 64, 128


def load_encoder(name: str, device: str | None) -> Any:
    """It runs none of a model's own code, and takes weights only from safetensors."""
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar
    except ModuleNotFoundError:
        raise InputError("a text model needs sentence-transformers: pip install 'tercet[text]'") from None
    disable_progress_bar()
    try:
        encoder = SentenceTransformer(
            name, device=device, trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        raise InputError(f"the text model {name!r} cannot be loaded: {str(error).splitlines()[0]}") from None
    encoder.max_seq_length = min(encoder.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
    return encoder


def encode_texts(name: str, texts: list[str], device: str | None, width: int = 0) -> np.ndarray:
    """float16 rows of length 1, or of zeros for a blank. If all are blank, they are `width` wide."""
    if not (written := [at for at, text in enumerate(texts) if text]):
        return np.zeros((len(texts), width), np.float16)
    encoded = load_encoder(name, device).encode(
        [texts[at] for at in written], batch_size=_BATCH, normalize_embeddings=True, show_progress_bar=False
    )
    vectors = np.zeros((len(texts), encoded.shape[1]), np.float16)
    vectors[written] = encoded
    return vectors
