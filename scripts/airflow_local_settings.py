"""Airflow imports this file in every process of the installation that airflow_local.py runs."""

from sqlalchemy import Connection, Engine, event

__all__: list[str] = []  # Airflow takes every public name as a setting


@event.listens_for(Engine, "savepoint")
def lock_before_reading(connection: Connection, name: str | None) -> None:
    """`backfill create` reads and then writes under a savepoint.

    If the scheduler wrote in between, SQLite fails that at once, whatever its timeout.
    """
    sqlite = connection.connection.driver_connection
    if sqlite and not sqlite.in_transaction:
        sqlite.execute("BEGIN IMMEDIATE")
