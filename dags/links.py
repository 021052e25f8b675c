"""The button on a task that opens a report. `plugin` serves what it links to."""

from typing import Any

from airflow.sdk import BaseOperator, BaseOperatorLink, conf

from twotower.dags.plugin import PREFIX


def report_url(dag_id: str, page: str) -> str:
    """It holds no credential: the reader's login to Airflow opens it."""
    base = conf.get("api", "base_url", fallback="").rstrip("/")
    return f"{base}{PREFIX}/{dag_id}/{page}.html"


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        """Airflow asks when the task has ended, and shows no button for an empty link."""
        page = getattr(operator, "page", None)
        return report_url(operator.dag_id, page) if page else ""
