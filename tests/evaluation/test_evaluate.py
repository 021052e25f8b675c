"""`twotower evaluate`, on the planted shop with a surprise in its last days."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.project import DAYS, Project, day, make_events, make_items
from twotower.backtest.hidden import default_days
from twotower.cli.evaluate import summary
from twotower.times import DAY, HOUR
from twotower.version.quality import Evaluation

SURPRISE = "00240"


@pytest.fixture(scope="module")
def evaluated(spark, tmp_path_factory):
    """In the last four days, 400 users buy an item that nobody has bought before."""
    folder, events = tmp_path_factory.mktemp("evaluate"), make_events()
    events["timestamp"] = events.timestamp.dt.floor("D")
    rush = events[:2400:6].assign(item_id=SURPRISE, timestamp=events.timestamp.max())
    events = pd.concat([events, rush]).assign(event="purchase")
    events.loc[events.item_id == SURPRISE, "event"] = "view"
    more = '[serve]\nexclude_seen = false\n[export]\npath = "export"\n'
    project = Project.create(folder / "p", events, more=more, catalog="items/{date}.parquet")
    types = '[events]\ntype = "event"\ntypes = { view = 0.1, purchase = 1 }'
    project.file.write_text(project.file.read_text().replace("[events]", types))
    project.write(f"items/{day(DAYS - 5)}.parquet", make_items(241))
    project.write(f"items/{day(DAYS)}.parquet", make_items(300))
    other = project.folder / "other.toml"
    other.write_text(project.file.read_text().replace("epochs = 4", "epochs = 1\nseed = 1"))

    hidden = events.timestamp >= pd.Timestamp(day(DAYS - 4), tz="UTC")
    scored = events[hidden & events.user_id.isin(events.user_id[~hidden])]
    # Another system, which knows the purchases of the users with an even number.
    known = scored[(scored.user_id.str[1:].astype(int) % 2 == 0) & (scored.event == "purchase")]
    known.to_csv(folder / "theirs.csv", index=False)
    before = set(project.folder.rglob("*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("twotower.report.evaluation_page", Evaluation.model_dump_json)
        options = "--lists", "theirs.csv", "--compare", "p/other.toml", "--scratch", "scratch"
        reply = project.cli("evaluate", *options)
    assert reply.status == 0, reply.err
    assert set(project.folder.rglob("*")) == before and not any((folder / "scratch").iterdir())
    return json.loads(reply.out), events[~hidden], scored


def test_nothing_of_the_hidden_days_reaches_the_build_or_the_baselines(evaluated):
    found, visible, scored = evaluated
    assert (found["days"], found["items"]) == (4, 241)
    assert found["visible_events"] == len(visible.drop_duplicates())
    assert found["users"] == scored.user_id.nunique()
    # Over a third of the items new to their users are the surprise, which only a leak can show.
    new = found["segments"]["new to the user"]["results"]
    assert new["bestsellers"]["recall@100"] < 0.85 and new["twotower"]["recall@10"] < 0.6


def test_the_figures_follow_the_weights(evaluated):
    found, _, scored = evaluated
    targets = scored.drop_duplicates(["user_id", "item_id"])
    weights = targets.event.map({"view": 0.1, "purchase": 1}).groupby(targets.user_id)
    bought = (targets.event == "purchase").groupby(targets.user_id).sum()
    recalls = bought / weights.sum() * (bought.index.str[1:].astype(int) % 2 == 0)
    expected = (recalls * weights.max()).sum() / weights.max().sum()
    assert found["results"]["theirs.csv"]["recall@10"] == pytest.approx(expected, abs=1e-4)
    assert found["segments"]["type purchase"]["users"] == (bought > 0).sum()
    assert found["segments"]["users in theirs.csv"]["standing"]["theirs.csv"] == "worse"


def test_repeats_and_light_users_are_scored_apart(evaluated):
    found, visible, scored = evaluated
    segments, repeats = found["segments"], scored.merge(visible, on=["user_id", "item_id"])
    assert segments["repeats"]["users"] == repeats.user_id.nunique()
    assert segments["repeats"]["results"]["own history"]["recall@10"] == 1
    assert segments["light users"]["users"] + segments["heavy users"]["users"] == found["users"]


def test_the_summary_opens_with_the_answer(evaluated):
    found, page = evaluated[0], Path(evaluated[0]["page"])
    assert found["standing"]["bestsellers"] == "better"
    assert found["results"]["p/other.toml"] != found["results"]["twotower"]
    text = summary(Evaluation.model_validate_json(page.read_text()), page)
    assert text.splitlines()[0].endswith(f'the best baseline, "{found["best_baseline"]}".')
    assert f"{found['results']['twotower']['recall@10']:.3f} ± "[1:] in text
    assert "theirs.csv has no list for" in text and "by recall up to k = 20. Of 241 items" in text


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--days", "0"], "--days: found 0"),
        (["--days", "50"], "so hiding 50 days leaves none to build on"),
        (["--days", "0.01"], "Scoring takes 30.\nGive more --days"),
        (["--out", "no/such/page.html"], "cannot be written"),
        (["--lists", "none.csv"], "none.csv: no such file"),
    ],
)
def test_bad_options_are_refused_before_any_training(first_night, options, error):
    reply = first_night.cli("evaluate", *options)
    assert reply.status == 2 and error in reply.err and "Building" not in reply.err


def test_the_default_is_a_tenth_of_the_log_and_at_most_two_weeks():
    spans = 700 * DAY, 43 * DAY, 5 * DAY, HOUR
    assert [default_days(span) for span in spans] == [14, 4, 0.5, 1 / 24]
