"""When Airflow runs the night, and what it waits for."""

from typing import Literal

from twotower.config.section import Section


class Schedule(Section):
    every: Literal["day", "hour"] = "day"
