"""When Airflow runs the night and the updates, and what the night waits for."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from twotower.config.section import Location, Section


class Schedule(Section):
    every: Literal["day", "hour"] = "day"
    """A run starts at each 00:00 UTC, or on each hour, and that moment is its as-of."""
    delay_minutes: NonNegativeFloat = 0
    """How long after its as-of a scheduled run first looks for its input."""
    marker: Location | None = None
    """A file to wait for; it may hold {date}, {hour}, {previous_date} and {previous_hour}."""
    deadline_hours: PositiveFloat = 6
    """How long a run waits for its input, beyond the delay, before it fails."""
    update_minutes: PositiveInt | None = None
    """Adds a third DAG, which runs `twotower update` this often."""

    def marker_at(self, as_of: datetime) -> str | None:
        """Input files are usually named for the day or hour that just ended: the previous one."""
        marker, as_of = self.marker, as_of.astimezone(UTC)
        period = timedelta(days=1) if self.every == "day" else timedelta(hours=1)
        for prefix, moment in (("", as_of), ("previous_", as_of - period)):
            for name, text in (("date", f"{moment:%Y-%m-%d}"), ("hour", f"{moment:%H}")):
                marker = marker and marker.replace(f"{{{prefix}{name}}}", text)
        return marker
