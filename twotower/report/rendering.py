"""From a template and its values to a page. Every value is escaped."""

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from twotower.times import now

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(written=now(), **values)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("twotower.report"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "share": share,
        "figure": figure,
        "time": time,
        "sentence": lambda text: text if text.endswith(".") else f"{text}.",
        "heading": lambda text: text[:1].upper() + text[1:],
    }
    return environment


def share(value: float) -> str:
    """A share that is not quite 0 never looks like 0."""
    return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


def figure(value: float, signed: bool = False) -> str:
    places = 4 if 0 < abs(value) < 0.001 else 3
    return f"{value:{'+' * signed}.{places}f}".replace("-", "−")


def time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
