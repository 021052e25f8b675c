"""Gather the sealed steps' files into the store, and seal the version."""

from pathlib import Path

from twotower.steps.run import Run


def version_files(run: Run) -> dict[str, Path]:
    """Every file of the version so far, on local disk, by its path in the version."""
    return {name: part.fetch() / name for part in run.parts() for name in part.files()}


def publish(run: Run) -> None:
    run.store.publish(run.plan, version_files(run), run.store.runs.seals(run.plan.version))
