"""Sizes that no real input has. Past them it is refused, before it exhausts memory or time."""

MAX_LENGTH = 4_000_000
"""Characters in a line of a text file, and in one value of any file."""
MAX_ID_LENGTH = 2_000
MAX_COLUMNS = 10_000
MAX_JSON_DEPTH = 100
MAX_EXPANSION = 200
"""How many times larger a compressed file's text may be. Tables reach 5 to 50 times."""
ALWAYS_EXPANDED = 32_000_000
"""Characters that are read from a compressed file however small it is."""
