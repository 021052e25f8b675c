"""A comparison's figures, as `run` and `evaluate` print them. docs/evaluation.md has the JSON."""

from twotower.version.quality import Estimate, Results, Rival, RivalKind, Scores

OURS = "twotower"


def as_json(results: Results) -> dict[str, object]:
    """The keys do not name versions, so a tracker gets the same ones every night."""
    rivals = {"live" if r.kind is RivalKind.LIVE else r.name: r for r in results.rivals}
    sources: dict[str, Scores] = {OURS: results.ours, **rivals}
    return {
        "users": results.users,
        "results": {name: _values(source.metrics) for name, source in sources.items()},
        "noise": {name: _noise(source.metrics) for name, source in sources.items()},
        "best_baseline": results.best_baseline.name,
        "standing": {name: rival.standing for name, rival in rivals.items()},
        "lead": {name: _values(rival.lead) for name, rival in rivals.items()},
        "lead_noise": {name: _noise(rival.lead) for name, rival in rivals.items()},
    }


def _values(metrics: dict[str, Estimate]) -> dict[str, float]:
    return {name: round(each.value, 5) for name, each in metrics.items()}


def _noise(metrics: dict[str, Estimate]) -> dict[str, float | None]:
    return {name: each.noise and round(each.noise, 5) for name, each in metrics.items()}


def as_table(results: Results, metrics: list[str]) -> str:
    """A row for each source, with our standing against it at the end."""
    sources = [results.ours, *results.rivals]
    rows = [["", *metrics, ""]]
    for source in sources:
        standing = f"{OURS} is {source.standing}" if isinstance(source, Rival) else ""
        rows.append([source.name, *(_cell(source.metrics[name]) for name in metrics), standing])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows)


def _cell(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ± {estimate.noise:.3f}".replace("0.", ".")
