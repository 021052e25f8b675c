"""The Airflow plugin that puts the reports on the API server. setup.py registers it."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

PREFIX = "/twotower"


async def reports(scope: Any, receive: Any, send: Any) -> None:
    # Every process of Airflow loads the plugins, and only the API server should pay for this.
    from twotower.dags.report_server import app

    await app(scope, receive, send)


class ReportsPlugin(AirflowPlugin):
    name = "twotower"
    fastapi_apps = [{"app": reports, "url_prefix": PREFIX, "name": "twotower reports"}]  # noqa: RUF012
