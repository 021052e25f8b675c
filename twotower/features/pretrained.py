"""Frozen text and image models. Their libraries are extras, and are imported only when used."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twotower.errors import InputError, needs_extra
from twotower.features.hardware import fast_precision, pick_device
from twotower.store.checksums import checksum

BATCH_TOKENS = 2048
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")


def _source(model: str, revision: str) -> dict[str, Any]:
    """The arguments that load exactly the pinned model."""
    if not Path(model).is_absolute():
        return {"revision": revision}
    if checksum(Path(model)) != revision:
        raise InputError(
            f"{model}: the model's files have changed since the towers were trained on it.\n"
            "Restore them, or train on the new ones with `twotower run`."
        )
    return {}


def _silence_transformers() -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()


class TextEncoder:
    def __init__(self, model: str, revision: str) -> None:
        with needs_extra("text"):
            from sentence_transformers import SentenceTransformer
        _silence_transformers()
        device = pick_device()
        self.model = SentenceTransformer(model, device=str(device), **_source(model, revision))
        self.model.to(fast_precision(device))

    def __call__(self, texts: list[str]) -> tuple[list[np.ndarray | None], int]:
        """The vectors, and how many tokens they took.

        Texts of one length in tokens go together, so nothing is padded, in batches that fit the
        processor's cache.
        """
        limit = self.model.max_seq_length
        tokens = self.model.tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
        lengths = np.array(list(map(len, tokens)))
        vectors: dict[int, np.ndarray] = {}
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length).tolist()
            size = max(1, int(BATCH_TOKENS // length))
            found = self.model.encode(
                [texts[n] for n in alike], batch_size=size, show_progress_bar=False
            )
            vectors.update(zip(alike, found, strict=True))
        return [vectors[n] for n in range(len(texts))], int(lengths.sum())


class ImageEncoder:
    def __init__(self, model: str, revision: str) -> None:
        with needs_extra("image"):
            import PIL  # noqa: F401
            from transformers import AutoImageProcessor, AutoModel
        _silence_transformers()
        self.device = pick_device()
        self.precision = fast_precision(self.device)
        source = _source(model, revision)
        self.processor = AutoImageProcessor.from_pretrained(
            model, trust_remote_code=False, **source
        )
        whole = AutoModel.from_pretrained(model, trust_remote_code=False, **source)
        self.model = getattr(whole, "vision_model", whole).to(self.device, self.precision).eval()

    @torch.inference_mode()
    def __call__(self, files: Sequence[bytes | None]) -> list[np.ndarray | None]:
        """None for a file that is missing or is no image."""
        pixels = [self._pixels(file) for file in files]
        readable = [image for image in pixels if image is not None]
        if not readable:
            return [None] * len(files)
        output = self.model(pixel_values=torch.cat(readable).to(self.device, self.precision))
        # Not `pooler_output`: a classifier's checkpoint leaves that layer random. The first token
        # of a transformer, or the mean over a convolutional map.
        states = output.last_hidden_state.float()
        vectors = iter((states[:, 0] if states.ndim == 3 else states.mean((2, 3))).cpu().numpy())
        return [None if image is None else next(vectors) for image in pixels]

    def _pixels(self, file: bytes | None) -> torch.Tensor | None:
        from PIL import Image

        try:
            image = Image.open(io.BytesIO(file or b""), formats=IMAGE_FORMATS).convert("RGB")
            return self.processor(images=image, return_tensors="pt")["pixel_values"]
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return None
