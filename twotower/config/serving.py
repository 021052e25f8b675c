"""What a version does with a request."""

from twotower.config.section import Name, Section


class Serve(Section):
    exclude_seen: bool | list[Name] | None = None
    """Leave out the items of a user's history: true, false where people buy again, or the types of
    event that rule an item out. By default true, or with `[events] types` the heaviest type."""
