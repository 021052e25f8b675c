"""Pretrained models with random weights, small enough to need no download."""

import io

import pytest
import torch

from tests.project import TASTES

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def text_model(folder):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("sentence_transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "thing", *TASTES, *map(str, range(10))]
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=16, **SIZES)
    transformers.BertModel(config).save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=32).save_pretrained(folder)
    return folder


def image_model(folder):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("PIL")
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=16, patch_size=8, intermediate_size=16, **SIZES)
    transformers.ViTModel(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


def picture(colour):
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (24, 20), colour).save(file, "PNG")
    return file.getvalue()
