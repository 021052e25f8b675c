"""Answering requests from a released version."""
