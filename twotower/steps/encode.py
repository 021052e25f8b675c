"""The encode step: pretrained text and image encoders over the catalogue."""

from twotower.config import Settings
from twotower.steps.run import Run
from twotower.store.folder import Folder


def pin_encoders(settings: Settings) -> dict[str, str]:
    """The revision of each configured encoder. It is empty when the step need not run."""
    return {}


def catalog_parts(run: Run) -> Folder:
    """The Parquet parts that the item tower reads."""
    return run.output("encode") / "catalog" if run.plan.encoders else run.part("catalog")
