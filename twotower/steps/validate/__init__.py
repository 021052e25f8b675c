"""The gate: judge a sealed version through the real Retriever, beside the live one."""

from twotower.errors import RefusedError
from twotower.steps.run import Run
from twotower.store.records import Verdict


def validate(run: Run) -> Verdict:
    """Raise RefusedError unless the version passes against the version that is live now."""
    return judge(run, run.store.log.live())


def judge(run: Run, live: str | None) -> Verdict:
    store, version = run.store, run.plan.version
    verdict = store.verdict(version)
    if not verdict or verdict.gate != run.config.gate or live not in (verdict.against, version):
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
