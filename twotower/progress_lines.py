"""Progress for a log, where a bar that redraws itself would be of no use."""

import io
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import TextIO

SECONDS_BETWEEN_LINES = 30


@contextmanager
def bars_as_lines() -> Iterator[None]:
    """Unless stderr is a terminal, tqdm's bars become a line now and then, and one at the end."""
    with redirect_stderr(sys.stderr if sys.stderr.isatty() else _Lines(sys.stderr)):
        yield


class _Lines(io.TextIOBase):
    """Passes for a terminal, so that tqdm draws. Each drawing begins with a carriage return."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._unwritten, self._last_line = stream, "", time.monotonic()

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if not text.startswith("\r"):
            self._stream.write(text)
        else:
            is_erased = not text.strip()  # the bar has ended
            if not is_erased:
                self._unwritten = re.sub(r" *(\d+%)\|.*\| ", r" \1, ", text.strip()) + "\n"
            if is_erased or time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
                self._stream.write(self._unwritten)
                self._unwritten, self._last_line = "", time.monotonic()
        self._stream.flush()
        return len(text)
