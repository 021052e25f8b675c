"""What a version holds: its files, their schemas and its statistics.

Each file's writer lies beside its reader. `files` names them all, and `manifest` seals them.
"""
