import re
import sys

from tqdm import tqdm

from twotower import progress_lines
from twotower.progress_lines import bars_as_lines


def test_a_bar_becomes_a_line_every_30_seconds_and_other_text_passes(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress_lines.time, "monotonic", lambda: clock[0])
    options = {"desc": "train", "leave": False, "disable": None, "mininterval": 0, "miniters": 1}
    with bars_as_lines(), tqdm(total=10, **options) as bar:
        for _ in range(10):
            clock[0] += 10
            bar.update()
        print("a warning", file=sys.stderr)
    lines = re.sub(r" \[.*\]", "", capsys.readouterr().err).splitlines()
    steps = [f"train: {10 * n}%, {n}/10" for n in (3, 6, 9, 10)]
    assert lines == [*steps[:-1], "a warning", steps[-1]]
