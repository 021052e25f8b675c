"""Serves the pages of a DAG's store, to those who may read that DAG's logs."""

import json
import logging

from airflow.api_fastapi.core_api.security import DagAccessEntity, requires_access_dag
from airflow.models.serialized_dag import SerializedDagModel
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse, PlainTextResponse, Response

from twotower.errors import TwoTowerError
from twotower.version.reports import INDEX
from twotower.version.runs import VERSION_ID
from twotower.version.store import Store

HEADERS = {
    # Whoever can write to the store must not get to run scripts with a reader's login.
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
app = FastAPI(
    openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.TASK_LOGS))]
)


@app.get("/{dag_id}/{name}.html")
def page(dag_id: str, name: str) -> Response:
    location = _store_of(dag_id)
    if location is None or not (name == INDEX or VERSION_ID.fullmatch(name)):
        return PlainTextResponse("There is no such twotower DAG or page.", 404, HEADERS)
    try:
        content = Store(location).reports.page(name)
    except TwoTowerError as error:
        logging.getLogger(__name__).warning("%s", error)
        return PlainTextResponse(
            "Airflow's API server cannot read the store, and its log says why.\n"
            "Give it read access to reports/, or run `twotower report`.",
            502,
            HEADERS,
        )
    if content is None:
        return HTMLResponse(
            "<p>This report is not in the store. Its version has been pruned, or Airflow's API "
            f'server does not see the store.<p><a href="{INDEX}.html">All versions</a>',
            404,
            HEADERS,
        )
    return HTMLResponse(content, headers=HEADERS)


def _store_of(dag_id: str) -> str | None:
    """From the parsed DAG, which only its author can change. An XCom or a URL would not be."""
    dag = SerializedDagModel.get_dag(dag_id)
    task = dag.task_dict.get("summary") if dag and "twotower" in dag.tags else None
    return json.loads(task.doc_json)["store"] if task and task.doc_json else None
