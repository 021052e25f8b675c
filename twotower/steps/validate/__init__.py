"""The gate: judge a sealed version through the real Retriever, beside the live one."""

from twotower.errors import RefusedError
from twotower.run import Run
from twotower.store.records import Verdict
from twotower.store.releases import live_plan


def validate(run: Run) -> Verdict:
    """Raise RefusedError unless the version passes against the version that is live now."""
    return judge(run, run.store.log.live())


def judge(run: Run, live: str | None) -> Verdict:
    store, version = run.store, run.plan.version
    verdict = store.verdict(version)
    if not verdict or _is_outdated(verdict, run, live):
        from twotower.report import page
        from twotower.steps.validate.gate import examine  # a finished run needs no torch

        verdict = examine(store, version, live if live != version else None, run.config.gate)
        store.put_report(version, page(store.manifest(version), verdict))
        store.put_verdict(verdict)  # last, so that every verdict has its report
    if verdict.failed and live != version:
        reasons = "".join(f"\n  {check.name}: {check.message}" for check in verdict.failed)
        raise RefusedError(
            f"The gate refused {version}.{reasons}\n"
            f"The report: {store.report_path(version)}\n"
            f"Fix the cause and run again, or override with `twotower promote {version} --force`.",
            version,
        )
    return verdict


def _is_outdated(verdict: Verdict, run: Run, live: str | None) -> bool:
    """A verdict stands where a new one could not be as thorough, or would rewrite history."""
    if verdict.gate == run.config.gate and live in (verdict.against, verdict.version):
        return False
    head = run.store.log.head()
    rival = live_plan(run.store, head)
    return verdict.version not in head.retired and not (rival and rival.as_of > run.plan.as_of)
