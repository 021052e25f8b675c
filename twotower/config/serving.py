"""What a version does with a request."""

from twotower.config.section import Section


class Serve(Section):
    exclude_seen: bool = True
    """Leave out the items of a user's history. Turn it off where people buy again."""
