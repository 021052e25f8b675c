"""The Airflow DAG twotower_reembed, for the config that TWOTOWER_CONFIG names."""

from twotower.dags.wiring import Deployment

dag = Deployment().reembed()
