"""The spark-submit entry points."""
