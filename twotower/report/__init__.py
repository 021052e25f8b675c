"""One self-contained page for a version, made from its manifest and its verdict."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from twotower.report.charts import Chart, Line
from twotower.store.records import Facts, Manifest, Verdict
from twotower.times import iso

ENOUGH = 20  # held-out events on the bestsellers, for their share to mean something


def page(manifest: Manifest, verdict: Verdict) -> str:
    environment = Environment(
        loader=PackageLoader("twotower.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.1%}".format, "iso": iso}
    return environment.get_template("page.html").render(
        plan=manifest.plan,
        manifest=manifest,
        prepared=manifest.facts["prepare"],
        index=manifest.facts["index"],
        verdict=verdict,
        trial=verdict.facts,
        shuns=shuns_bestsellers(verdict.facts),
        training=_training(manifest.facts.get("train", {})),
        search=_search(manifest.facts["index"]),
        nights=_nights(verdict),
    )


def shuns_bestsellers(trial: Facts) -> bool:
    """Ten places cannot match a few items' share of any size, so their recall must be poor too."""
    if not trial or (top := trial["bands"][0])["targets"] < ENOUGH:
        return False
    return bool(top["shown"] < top["events"] / 2 and top["recall"] < 0.75)


def _training(facts: Facts) -> Chart | None:
    """The loss only where too few users are held out for a score."""
    for key, name in (("scores", "held-out score"), ("losses", "training loss")):
        if points := [(n, y) for n, y in enumerate(facts.get(key, ()), 1) if y is not None]:
            return Chart.of("round", [Line(name, points)])
    return None


def _search(facts: Facts) -> Chart | None:
    points = [(point["ms"], point["recall"]) for point in facts["curve"]]
    # Too little effort makes a search look twice, which is slower; such points are no choice.
    points = [
        (ms, recall) for ms, recall in points if all(m >= ms or r <= recall for m, r in points)
    ]
    return Chart.of("median search, ms", [Line(f"recall@{facts['k']}", points)])


def _nights(verdict: Verdict) -> Chart | None:
    nights = [*verdict.earlier, *filter(None, [verdict.quality])]
    if len(nights) < 2:
        return None
    days = [((night.as_of - nights[-1].as_of).total_seconds() / 86_400, night) for night in nights]
    return Chart.of(
        "days before this version",
        [
            Line("model", [(day, night.recall) for day, night in days]),
            Line("bestsellers", [(day, night.bestsellers) for day, night in days]),
        ],
    )
