import numpy as np
import pytest

from tests.features.tiny import image_model, picture, text_model
from tests.project import DAYS, Project, day, make_items
from twotower import Retriever
from twotower.store.checksums import checksum

COLOURS = ["red", "green", "blue", "yellow", "black", "white", "orange", "purple"]


def configure(project, catalog):
    project.file.write_text(
        project.file.read_text().replace("[catalog]\n", f"[catalog]\n{catalog}")
    )


def test_a_night_encodes_everything_and_a_reembed_only_what_changed(spark, tmp_path):
    pins = {"text": text_model(tmp_path / "text"), "image": image_model(tmp_path / "image")}
    for colour in COLOURS:
        (tmp_path / f"{colour}.png").write_bytes(picture(colour))
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    items = make_items().assign(photo=[f"{colour}.png" for colour in COLOURS] * 30)
    items["made"] = list(np.eye(8)[np.arange(240) % 8])
    items.loc[237:, "photo"] = ["broken.png", "missing.png", None]
    more = '[model]\ntext_encoder = "text"\nimage_encoder = "image"\n'
    project = Project.create(tmp_path, items=items, more=more)
    configure(project, 'image = "photo"\nvector = "made"\n')

    assert project.cli("run", "--as-of", day(DAYS))["outcome"] == "promoted"
    night = project.store.manifest(project.live)
    revisions = {kind: pinned.revision for kind, pinned in night.plan.spec.towers.encoders.items()}
    assert revisions == {kind: checksum(folder) for kind, folder in pins.items()}
    text, image = night.stats.encode.text, night.stats.encode.image
    assert (text.encoded, text.without) == (240, 0)
    assert (image.encoded, image.without) == (len(COLOURS) + 1, 3)

    items.loc[0, "title"] = "garden thing 9 9"
    project.write("items.parquet", items)
    (tmp_path / "red.png").write_bytes(picture("darkred"))
    assert project.cli("reembed")["outcome"] == "promoted"
    stats = project.store.manifest(project.live).stats.encode
    assert stats.text.encoded == stats.image.encoded == 1
    with Retriever(project.config.store) as retriever:
        found = retriever.recommend(["00005", "00013"], k=28).item_ids
    assert "00237" in found  # its picture is broken
    assert np.mean([int(item) % 8 == 5 for item in found]) > 0.9


@pytest.mark.parametrize(
    ("catalog", "model", "message"),
    [
        ('image = "photo"\n', "", "no image_encoder to read it"),
        ("", 'image_encoder = "facebook/dinov2-small"', "no image column"),
    ],
)
def test_an_encoder_and_its_column_come_together(tmp_path, catalog, model, message):
    project = Project.create(tmp_path, more=f"[model]\n{model}\n")
    configure(project, catalog)
    reply = project.cli("run")
    assert reply.status == 2 and message in reply.err
