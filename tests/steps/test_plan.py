"""What a night's plan takes from the live version. Nothing here is built."""

import os

import pytest

from tests.project import DAYS, Project, day
from tests.versions import copy_version, make_live
from twotower.errors import InputError
from twotower.release.actions import resume, rollback
from twotower.steps.plan import plan_night
from twotower.times import now, parse_as_of
from twotower.version.plan import Night
from twotower.version.verdict import Check

LIVE_DAY = DAYS - 5


def plan(project, days_later=1, **options):
    return plan_night(project.config, parse_as_of(day(LIVE_DAY + days_later)), **options)


def test_the_version_id_follows_the_as_of_the_settings_and_the_files(tmp_path):
    project = Project.create(tmp_path)
    names = [plan(project).version, plan(project, 2).version, plan(project, fresh=True).version]
    project.append("[gate]\ntolerance = 0.5\n")
    same_instant = parse_as_of(f"{day(LIVE_DAY + 1)}T01:00+01:00")
    assert plan_night(project.config, same_instant).version == names[0]
    project.append("[model]\ndim = 32\n")
    names.append(plan(project).version)
    os.utime(project.folder / "events.parquet", (1, 1))
    assert len({*names, plan(project).version}) == 5


def test_fresh_trains_from_scratch_and_still_remembers_the_items(project):
    warm, fresh = plan(project), plan(project, fresh=True)
    assert (warm.warm_start, warm.fresh_as_of) == (project.live, parse_as_of(day(LIVE_DAY)))
    assert (fresh.warm_start, fresh.fresh_as_of, fresh.catalog_base) == (
        None,
        fresh.as_of,
        project.live,
    )


def test_fresh_days_count_from_the_last_night_that_trained_from_scratch(project):
    project.append("fresh_days = 3\n")
    second = plan(project, 2)
    fields = {"night": second.night, "fresh_as_of": second.fresh_as_of}
    make_live(project.store, copy_version(project.store, project.store, "second", **fields))
    assert second.warm_start
    assert plan(project, 3).warm_start is None
    project.file.write_text(project.file.read_text().replace("fresh_days = 3", "fresh_days = 4"))
    assert plan(project, 3).warm_start == "second"


@pytest.mark.parametrize(
    ("old", "new", "is_warm"),
    [
        ("[train]", "[serve]\nexclude_seen = false\n[train]", False),
        ("[train]", "[rank]\n[train]", False),
        ("[train]", "[model]\ndim = 16\n[train]", False),
        ("[train]", '[train]\nlogq = "none"', False),
        ('text = ["title"]', "", False),
        ("[events]", "[events]\nwindow_days = 9", False),
        ("[train]", "[index]\nk = 7\n[train]", True),
        ("[train]", "[train]\nworkers = 2", True),
        ('["in_stock"]', '["in_stock", "price"]', True),
    ],
)
def test_only_a_setting_that_shapes_the_towers_ends_warm_starts(project, old, new, is_warm):
    project.file.write_text(project.file.read_text().replace(old, new))
    assert (plan(project).warm_start == project.live) is is_warm


def test_the_rankers_candidates_do_not_shape_the_towers(second_night, project):
    make_live(project.store, copy_version(second_night.store, project.store, "ranked"))
    project.append("[rank]\ncandidates = 77\n")
    assert plan(project, 2).warm_start == "ranked"


def test_after_a_refusal_or_a_rollback_the_next_night_trains_from_scratch(project):
    store = project.store
    failed = [Check(name="live version", passed=False, message="")]
    refusal = store.verdict(project.live).model_copy(update={"version": "x", "checks": failed})
    store.put_verdict(refusal)
    assert plan(project).warm_start is None
    store.objects.delete("verdicts/x.json")
    make_live(
        store, copy_version(store, store, "second", night=Night(parse_as_of(day(LIVE_DAY)), now()))
    )
    assert plan(project, 2).warm_start == "second"
    rollback(store, "")
    resume(store, "")
    # Users may have taken items that only the version which was rolled back listed.
    assert (plan(project, 3).warm_start, plan(project, 3).catalog_base) == (None, "second")


@pytest.mark.parametrize(
    ("damaged", "previous", "warm_start"),
    [
        ("vectors.npy", "second", "second"),
        ("towers/item.*", "second", None),
        ("catalog/*", 0, None),
    ],
)
def test_a_night_uses_what_is_intact(project, damaged, previous, warm_start):
    first = project.live
    later = Night(parse_as_of(day(LIVE_DAY)), now())
    make_live(project.store, copy_version(project.store, project.store, "second", night=later))
    next((project.folder / "store/versions/second").glob(damaged)).write_bytes(b"torn")
    planned = plan(project)
    assert (planned.catalog_base, planned.warm_start) == (previous or first, warm_start)
    assert planned.filter_types == {"in_stock": "boolean"}


@pytest.mark.parametrize("is_first_night", [True, False])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('where = {in_stock = "yes"}', "where.in_stock: the column holds true or false"),
        ("where = {stok = true}", "'stok' is not filterable"),
        ("max_per = {title = 1}", "neither categorical nor filterable"),
        ("wher = {}", "wher: no such option"),
        ("k = -1", "k: found -1"),
        ("where = 5", "where: found 5"),
        ('at = "yesterday"', "is not a time"),
        ("exclude = [1]", "ids as text"),
    ],
)
def test_an_export_that_could_not_be_answered_is_refused(project, is_first_night, line, message):
    if is_first_night:
        project = Project.create(project.folder / "new")
    project.append(f"[export]\n{line}\n")
    with pytest.raises(InputError, match=rf"\[export\] .*{message}"):
        plan(project)
    assert not project.store.runs.under_way()
