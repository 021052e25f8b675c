"""Objects on disk or in an object store, the release log, and the folders of a workdir."""
