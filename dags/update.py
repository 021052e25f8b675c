"""The Airflow DAG twotower_update, if the config in TWOTOWER_CONFIG has `update_minutes`."""

from twotower.dags.wiring import Deployment

dag = Deployment().update()
