"""The last task, which ends every run with one line: in its log, and as the run's note."""

from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from airflow.sdk import Context

from twotower.config import load_config
from twotower.dags.links import ReportLink, report_url
from twotower.dags.operators import Task
from twotower.errors import TwoTowerError
from twotower.release.decision import CANARY_RUNS, ON_HOLD
from twotower.steps.promote import Outcome
from twotower.version.reports import INDEX
from twotower.version.store import Store
from twotower.version.verdict import Verdict

OUTCOME = "outcome"
"""The key of the XCom in which `validate` or `promote` leaves the run's Outcome."""
NOTE_LENGTH = 1000  # what Airflow's database holds


@dataclass(frozen=True)
class Ending:
    outcome: Outcome | None
    """None if the run failed before a decision."""
    failed_tasks: list[str]
    verdict: Verdict | None
    live: str
    promote_param: bool = True


def closing_line(ending: Ending) -> str:
    """What was built, the verdict, what is live, and the next command."""
    outcome, failed = ending.outcome, " and ".join(f"`{task}`" for task in ending.failed_tasks)
    if outcome:
        what, command = _decision(outcome, ending.verdict, ending.promote_param)
    else:  # `promote` may have died just after its write
        what = "It may have released." if "`promote`" in failed else "Nothing was released."
        command = "`twotower status`"
    if failed and not (outcome and outcome.outcome == "refused"):
        what = f"Failed in {failed}. {what}"
        command = f"read the log of {failed}, fix the cause, and clear from there on"
    return f"{what} Live: {ending.live}. Next: {command}."


def _decision(outcome: Outcome, verdict: Verdict | None, promote_param: bool) -> tuple[str, str]:
    version, promote = outcome.version, f"`twotower promote {outcome.version}"
    if outcome.outcome == "refused":
        checks = ", ".join(check.name for check in verdict.failed) if verdict else "see the report"
        return (
            f"Nothing was released: the gate refused {version} ({checks}).",
            f"fix the cause and run again, or override with {promote} --force`",
        )
    passed = f"passed the gate, {_quality(verdict)}"
    if verdict and verdict.lost_ranker:
        passed += ", but it lacks the ranker of the version that was live"
    if outcome.release:
        return f"Promoted {version}. It {passed}.", "nothing, or `twotower rollback` to undo it"
    is_off = outcome.outcome == "kept" and not promote_param
    reason = "the Param `promote` is off" if is_off else outcome.reason
    command = f"{promote}`" if is_off or reason in (ON_HOLD, CANARY_RUNS) else "nothing"
    return f"Nothing was released: {reason}. Built {version}, which {passed}.", command


def _quality(verdict: Verdict | None) -> str:
    if not verdict or not (quality := verdict.quality):
        return "with its quality not measured"
    rivals = {"the best baseline": quality.best_baseline, "the version that was live": quality.live}
    found = [(rival.standing, name) for name, rival in rivals.items() if rival]
    return " and ".join(f"{how.in_words} {name}" for how, name in found)


class Summary(Task):
    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> str:
        """It has no `work`, so that it also runs when the Params are wrong."""
        ti, dag_run = context["ti"], context["dag_run"]
        states = ti.get_task_states(self.dag_id, run_ids=[dag_run.run_id])[dag_run.run_id]
        outcome, verdict = _outcome(context, states), None
        try:
            store = Store(load_config(self.config_file).store)
            live = store.log.live() or "nothing"
            verdict = store.verdict(outcome.version) if outcome else None
            self.page = outcome.version if outcome else INDEX if store.reports.page(INDEX) else None
        except TwoTowerError as error:
            self.log.warning("%s", error)
            live = "unknown, as the store cannot be read"
        failed = [task for task, state in states.items() if state == "failed"]
        line = closing_line(Ending(outcome, failed, verdict, live, context["params"]["promote"]))
        link = f" [Report]({report_url(self.dag_id, self.page)})" if self.page else ""
        close_run(self, context, line, link)
        return line


def close_run(task: Task, context: Context, line: str, link: str = "") -> None:
    """Log the run's closing line, and make it the run's note."""
    task.log.info("%s", line)
    if hasattr(ti := context["ti"], "update_dagrun_note"):  # not in every Airflow 3
        ti.update_dagrun_note(shorten(line, NOTE_LENGTH - len(link)) + link)


def _outcome(context: Context, states: dict[str, Any]) -> Outcome | None:
    for task in ("promote", "validate"):
        # A task that did not run since the run was cleared may still have its old XComs.
        if states[task] in ("success", "skipped", "failed") and (
            fields := context["ti"].xcom_pull(task_ids=task, key=OUTCOME)
        ):
            return Outcome(**fields)
    return None
