"""The encode step: pretrained text and image encoders over the catalogue.

Their outputs are cached beside the runs, by the model's revision and the content's digest. Tasks
add to the cache as they go, so a failed attempt loses little. The plan and the DAGs import this
module, so all that needs Spark or torch is in `job`.
"""

from importlib.util import find_spec
from pathlib import Path

from twotower.columns import Role
from twotower.config import Settings
from twotower.errors import InputError, needs_extra
from twotower.run import Run
from twotower.store.checksums import checksum
from twotower.store.folder import Folder
from twotower.version import files
from twotower.version.spec import PinnedEncoder
from twotower.version.stats import EncodeStats

LIBRARIES = {Role.TEXT: ("sentence_transformers",), Role.IMAGE: ("transformers", "PIL")}


def encode(run: Run, out: Folder) -> EncodeStats:
    from twotower.steps.encode.job import encode_parts

    cache = Folder(run.config.workdir) / "encoded"
    source, encoders = run.settings.catalog, run.plan.spec.towers.encoders
    assert source
    parts = run.part(files.CATALOG)
    return encode_parts(run.spark, source, encoders, parts, out / files.CATALOG, cache)


def catalog_parts(run: Run) -> Folder:
    """The Parquet parts that the item tower reads."""
    if run.plan.spec.towers.encoders:
        return run.output("encode") / files.CATALOG
    return run.part(files.CATALOG)


def pin_encoders(settings: Settings) -> dict[Role, PinnedEncoder]:
    """The configured encoders, each with its revision as of now."""
    if settings.catalog and settings.catalog.image and not settings.model.image_encoder:
        raise InputError(
            "[catalog] names an image column, and [model] has no image_encoder to read it.\n"
            'Add one, such as image_encoder = "facebook/dinov2-small", or remove the column.'
        )
    pins = {}
    for kind, libraries in LIBRARIES.items():
        if not (model := getattr(settings.model, f"{kind}_encoder")):
            continue
        if not getattr(settings.catalog, kind, None):
            raise InputError(
                f"[model] has a {kind}_encoder, and [catalog] no {kind} column for it to read.\n"
                f"Set {kind} in [catalog], or remove the encoder."
            )
        with needs_extra(kind):
            for name in libraries:
                if not find_spec(name):  # importing them takes seconds
                    raise ModuleNotFoundError(name=name)
        pins[kind] = PinnedEncoder(model=model, revision=_revision(kind, model))
    return pins


def _revision(kind: str, model: str) -> str:
    if Path(model).is_absolute() and Path(model).is_dir():
        return checksum(Path(model))
    from huggingface_hub import hf_hub_download

    try:
        # The hub's cache keeps a file under its commit, and answers alone when the hub is down.
        return Path(hf_hub_download(model, "config.json")).parent.name
    except (OSError, ValueError) as error:
        raise InputError(
            f'[model] {kind}_encoder: "{model}" is no folder, and the hub did not give it: '
            f"{str(error).splitlines()[0]}\nCheck the name, or save the model and give its folder."
        ) from error
