"""Versions, the release log and the folders of runs."""
