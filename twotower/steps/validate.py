"""The validate step: have the gate judge a sealed version, and keep its verdict."""

from twotower.errors import RefusedError
from twotower.run import Run
from twotower.version.verdict import Limits, Verdict


def validate(run: Run) -> Verdict:
    """Raise RefusedError unless the version passes against the version that is live now."""
    return validate_against(run, run.store.log.live())


def validate_against(run: Run, live: str | None) -> Verdict:
    store, version = run.store, run.plan.version
    limits = Limits(**run.config.gate.model_dump())
    verdict = store.verdict(version)
    if not verdict or _is_outdated(verdict, run, limits, live):
        # Imported only here, so that a run with nothing left to do does not load torch.
        from twotower.release.gate import judge

        verdict = judge(store, version, live if live != version else None, limits)
        store.put_verdict(verdict)
    if verdict.failed and live != version:
        reasons = "".join(f"\n  {check.name}: {check.message}" for check in verdict.failed)
        raise RefusedError(
            f"The gate refused {version}.{reasons}\n"
            f"The report: {store.report_path(version)}\n"
            f"Fix the cause and run again, or override with `twotower promote {version} --force`.",
            version,
        )
    return verdict


def _is_outdated(verdict: Verdict, run: Run, limits: Limits, live: str | None) -> bool:
    """A version is judged again when [gate] or the live version has changed, with two exceptions.

    The verdict of a version that has been live is history. And a live version with a later as-of
    cannot be compared with, so a new verdict would have fewer checks, and could lift a refusal.
    """
    if verdict.limits == limits and live in (verdict.against, verdict.version):
        return False
    live_plan = run.store.plan_if_usable(live)
    live_is_later = live_plan is not None and live_plan.as_of > run.plan.as_of
    return verdict.version not in run.store.log.head().retired and not live_is_later
