import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.features.tiny import image_model, picture, text_model
from twotower.errors import InputError
from twotower.features.images import fetch_all
from twotower.features.pretrained import ImageEncoder, TextEncoder
from twotower.store.checksums import checksum


def test_texts_get_the_vectors_of_sentence_transformers_in_their_own_order(tmp_path):
    folder = text_model(tmp_path)
    from sentence_transformers import SentenceTransformer

    texts = ["garden thing 1", "music", "pets " * 100, "office thing 2", "sport"]
    vectors, tokens = TextEncoder(str(folder), checksum(folder))(texts)
    expected = SentenceTransformer(str(folder), device="cpu").encode(texts)
    np.testing.assert_allclose(np.stack(vectors), expected, atol=0.05)
    assert tokens == 5 + 3 + 32 + 5 + 3


def test_a_model_that_changed_since_it_was_pinned_is_refused(tmp_path):
    revision = checksum(text_model(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="files have changed"):
        TextEncoder(str(tmp_path), revision)


def test_a_broken_image_gets_no_vector_and_shifts_no_other(tmp_path):
    folder = image_model(tmp_path)
    encode, red, blue = ImageEncoder(str(folder), checksum(folder)), picture("red"), picture("blue")
    found = encode([None, red, red[:50], b"<html>", blue])
    assert [vector is None for vector in found] == [True, False, True, True, False]
    np.testing.assert_allclose(found[4], encode([blue])[0], atol=0.05)
    assert np.abs(found[1] - found[4]).max() > 0.1


def test_images_come_from_paths_and_urls(tmp_path):
    (tmp_path / "a b.png").write_bytes(b"pixels")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        places = ["a b.png", f"{tmp_path}/a b.png", f"{url}/a b.png", "no.png", f"{url}/no.png"]
        try:
            found = list(fetch_all(places, str(tmp_path)))
        finally:
            server.shutdown()
    assert found == [[b"pixels"] * 3 + [None] * 2]
