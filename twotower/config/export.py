"""Lists for every user. With this table, each release is followed by an export."""

from typing import Any

from pydantic import ConfigDict, Field, PositiveInt

from twotower.config.section import Location, Section


class Export(Section):
    # The other keys are the options of a request. `serving.request` declares those, and the plan
    # checks them.
    model_config = ConfigDict(extra="allow")

    path: Location = Field("exports", validate_default=True)
    """The folder or URL that gets a folder for each exported version, and the file `LIVE`."""
    keep: PositiveInt = 3
    """The most exports that stay. They hold users' data, so each also goes with its version."""

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}
