"""The Airflow DAG twotower_nightly, for the config that TWOTOWER_CONFIG names."""

from twotower.dags.wiring import Deployment

dag = Deployment().nightly()
