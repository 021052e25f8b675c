"""The one layer that reads the users' tables."""
