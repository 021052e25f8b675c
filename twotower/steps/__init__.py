"""One file or folder for each step. `pipeline` has their order."""
