"""The publish step: gather the sealed steps' files into the store, and seal the version."""

from twotower.errors import TwoTowerError
from twotower.run import Run
from twotower.store.folder import Folder
from twotower.version.stats import Stats


def publish(run: Run, steps: list[str]) -> None:
    seals = run.store.runs.seals(run.plan.version)
    if lost := [
        step for step in steps if step not in seals or not Folder(seals[step].folder).exists()
    ]:
        raise TwoTowerError(
            f"{run.folder.url} lacks the output of {', '.join(lost)}.\n"
            "Every step must see the same workdir. Run the night again from its plan."
        )
    stats = Stats.model_validate({step: seals[step].stats for step in steps})
    seconds = {step: seals[step].seconds for step in steps}
    run.store.publish(run.plan, run.version_files(), stats, seconds)
