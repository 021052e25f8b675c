"""Gather the sealed steps' files into the store, and seal the version."""

from pathlib import Path

from twotower.errors import TwoTowerError
from twotower.run import Run
from twotower.store.folder import Folder


def version_files(run: Run) -> dict[str, Path]:
    """Every file of the version so far, on local disk, by its path in the version."""
    return {name: part.fetch() / name for part in run.parts() for name in part.files()}


def publish(run: Run, steps: list[str]) -> None:
    seals = run.store.runs.seals(run.plan.version)
    if lost := [
        step for step in steps if step not in seals or not Folder(seals[step].folder).exists()
    ]:
        raise TwoTowerError(
            f"{run.folder.url} lacks the output of {', '.join(lost)}.\n"
            "Every step must see the same workdir. Run the night again from its plan."
        )
    run.store.publish(run.plan, version_files(run), {step: seals[step] for step in steps})
