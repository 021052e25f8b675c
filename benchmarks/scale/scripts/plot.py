"""In the peers' environment: draw recall against latency from the autofaiss stage's result."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

source, target = map(Path, sys.argv[1:])
result = json.loads(source.read_text())
figure = Figure(figsize=(6.4, 3.8), layout="constrained")
axes = figure.subplots()
for key, name in (("twotower", "twotower"), ("peer", f"autofaiss ({result['kind']})")):
    points = [point for point in result[key] if point["recall"] >= 0.7]
    axes.plot([p["ms"] for p in points], [p["recall"] for p in points], "o-", label=name)
axes.axhline(0.95, color="grey", linestyle=":")
axes.set(
    title=f"{int(source.parent.name):,} items, one thread",
    xlabel="median search, ms",
    ylabel="recall of the exact top 500",
    xscale="log",
)
axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=FormatStrFormatter("%g"))
axes.xaxis.set_minor_formatter(NullFormatter())
axes.legend(loc="lower right")
figure.savefig(target, dpi=110)
