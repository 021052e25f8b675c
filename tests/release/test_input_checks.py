"""The checks of the input, on versions that the pipeline built. `test_nights` has their cases."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from tests.project import DAYS, day, events_before, make_items
from tests.versions import copy_version, make_live
from twotower.release.checks.catalog import filled_columns
from twotower.release.checks.evidence import Evidence
from twotower.version.plan import Night
from twotower.version.stats import EncoderStats, EncodeStats


def test_bad_input_is_refused_on_each_count_and_stays_refused(project):
    events = events_before(day(DAYS - 2)).query(f"timestamp > '{day(20)}T00:00Z'")
    events.loc[events.index[::2][events.timestamp[::2] > day(DAYS - 4)], "user_id"] = None
    project.write("events.parquet", events)
    items = make_items(160)
    project.write("items.parquet", items.assign(price=np.nan, in_stock=~items.in_stock))
    live, reply = project.live, project.cli("run", "--as-of", day(DAYS))
    assert (reply.status, project.live) == (3, live)
    assert {check.name for check in project.store.verdict(reply["version"]).failed} >= {
        "catalogue size", "filled columns", "filter columns", "rows left out", "last day",
        "past days", "known items",
    }  # fmt: skip
    assert "160 items; the live version has 240" in reply.err

    # The lag that it was configured to accept is not held against it.
    project.append("[gate]\nlag_hours = 48\n")
    again = project.cli("promote", reply["version"])
    assert again.status == 3 and "last day:" in reply.err and "last day:" not in again.err

    # No newer release can be compared with it, so none lifts the refusal.
    later = datetime.fromisoformat(f"{day(DAYS + 1)}T00:00Z")
    newer = copy_version(project.store, project.store, "later", night=Night(later, later))
    make_live(project.store, newer)
    assert project.cli("promote", reply["version"]).status == 3


@pytest.mark.parametrize(("failed", "passed"), [(12, True), (120, False), (240, False)])
def test_images_that_fail_count_as_a_column_gone_empty(first_night, failed, passed):
    version = Evidence.of(first_night.store, first_night.live)

    def with_failures(count):
        image = EncoderStats(items=240, encoded=0, tokens=0, seconds=0, without=count)
        stats = version.stats.model_copy(update={"encode": EncodeStats(image=image)})
        return replace(version, stats=stats)

    assert filled_columns(with_failures(failed), with_failures(1), 0.2).passed is passed
