"""The Airflow DAGs: schedule and wiring."""
