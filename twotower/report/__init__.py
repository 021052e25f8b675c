"""Self-contained HTML pages: one for each version, their index, and the page of `evaluate`."""

from twotower.report.rendering import render
from twotower.version.quality import Evaluation


def evaluation_page(evaluation: Evaluation) -> str:
    return render("evaluation.html", evaluation=evaluation)
