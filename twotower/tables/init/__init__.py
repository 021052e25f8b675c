"""Drafts a config from the first rows of the input, for `twotower init`."""
