import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.versions import make_live, named, plan_of, seal
from twotower.config.operations import Prune
from twotower.errors import DamagedError, InputError
from twotower.release.actions import rollback
from twotower.release.actions import resume
from twotower.release.retention import prune_versions
from twotower.store.releases import obstacle
from twotower.version.store import Store
from twotower.tables.files import InputFile

A, B, C, D = map(named, "abcd")
NO_GRACE = Prune(keep=1, grace_hours=0)


@pytest.fixture
def store(tmp_path):
    """Versions a, b and c went live on days 1, 2 and 3."""
    store = Store(tmp_path / "store")
    for day, name in enumerate((A, B, C), 1):
        catalog = [InputFile(path="items", size=day, stamp="")]
        make_live(store, seal(store, tmp_path, name, day=day, inputs={"catalog": catalog}))
    return store


def prune(store, settings=NO_GRACE, dry_run=False):
    return prune_versions(store, settings, set(), dry_run)


def age(store, name, hours):
    for file in Path(store.path(name)).rglob("*"):
        os.utime(file, (time.time() - hours * 3600,) * 2)


def test_twice_goes_two_back_and_then_there_is_nowhere_to_go(store):
    assert [rollback(store, "").live for _ in range(2)] == [B, A]
    with pytest.raises(InputError, match="no earlier version"):
        rollback(store, "")


def test_the_log_says_who_when_why_and_from_what(store):
    rollback(store, "clicks fell")
    entry = store.log.head()
    assert (entry.action, entry.reason, entry.was) == ("rollback", "clicks fell", C)
    assert "@" in entry.by
    assert abs(entry.at.timestamp() - time.time()) < 600


def test_a_rollback_holds_new_towers_but_not_reembeds(store):
    head = rollback(store, "")
    assert "resume" in obstacle(head, plan_of(D, day=4))
    reembed = plan_of("b2", day=2, kind="reembed", parent=B)
    assert obstacle(head, reembed) is None
    assert make_live(store, reembed).held
    assert obstacle(resume(store, ""), plan_of(D, day=4)) is None


def test_a_promotion_by_hand_ends_the_hold(store):
    rollback(store, "")
    assert not make_live(store, store.plan(C), by_hand=True).held


def test_nothing_automatic_goes_back_even_after_a_rollback(store):
    rollback(store, "")
    rollback(store, "")
    head = resume(store, "")
    assert "live before" in obstacle(head, store.plan(C))
    assert "newer as-of" in obstacle(head, plan_of("late", day=2))
    assert obstacle(head, plan_of("corrected", day=3)) is None


def test_a_slow_build_does_not_replace_the_export_that_corrected_it(store, tmp_path):
    slow = plan_of("slow", day=4)
    head = make_live(store, seal(store, tmp_path, "corrected", day=4))
    assert "same as-of" in obstacle(head, slow)


def test_a_reembed_needs_its_parent_live(store):
    assert f"parent {B}" in obstacle(store.log.head(), plan_of("b2", kind="reembed", parent=B))


def test_a_rollback_never_lands_on_a_damaged_version(store):
    store.objects.put(f"versions/{B}/part/file.json", b"x")
    with pytest.raises(DamagedError):
        rollback(store, "")
    assert store.log.live() == C


def test_a_rollback_leaves_a_damaged_version(store):
    store.objects.put(f"versions/{C}/manifest.json", b"x")
    assert rollback(store, "").live == B


def test_prune_spares_the_live_version_and_rollback_targets(store):
    assert prune(store, dry_run=True) == [A]
    assert store.names() == [A, B, C]
    assert prune(store) == [A]
    assert store.names() == [B, C]
    assert store.was_pruned(A)
    assert store.log.head().targets == [B]


def test_a_long_backfill_pushes_out_no_rollback_target(store, tmp_path):
    for day in range(20):
        seal(store, tmp_path, named(f"backfill{day}"), day=-day)
    prune(store, Prune(keep=2, grace_hours=0))
    assert store.names() == [A, B, C]


def test_grace_counts_from_leaving_service_not_from_building(store, tmp_path):
    seal(store, tmp_path, named("unused"))
    seal(store, tmp_path, named("recent"))
    for name in (A, B, C, named("unused")):
        age(store, name, 100)
    assert prune(store, Prune(keep=0, grace_hours=48)) == [named("unused")]


def test_prune_spares_a_build_under_way_and_its_parent_until_it_is_abandoned(store):
    store.runs.begin(plan_of(D, parent=A))
    store.objects.put(f"versions/{D}/half.npy", b"")
    assert prune(store) == []
    os.utime(Path(store.location, f"active/{D}"), (0, 0))
    assert prune(store) == [A, D]


def test_a_version_that_prune_has_claimed_cannot_go_live(store, monkeypatch):
    plan = store.plan(A)
    with monkeypatch.context() as patch:
        patch.setattr(store, "delete", lambda name: None)  # as if killed after the claim
        prune(store)
    with pytest.raises(InputError, match="pruned"):
        make_live(store, plan, by_hand=True)
    assert prune(store, Prune(keep=9)) == [A]
    assert store.names() == [B, C]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["rollback", "resume", "prune"]) | st.integers(0, 5), max_size=12))
def test_any_story_of_releases_ends_as_a_plain_stack_would(story):
    with tempfile.TemporaryDirectory() as scratch:
        store, stack, newest, held = Store(Path(scratch, "store")), [], -1, False
        for number, act in enumerate(story):
            if act == "rollback" and len(stack) > 1:
                rollback(store, "")
                stack, held = stack[:-1], True
            elif act == "resume":
                resume(store, "")
                held = False
            elif act == "prune":
                prune(store)
                stack = stack[-2:]
                assert store.names() == sorted(stack)
            elif act != "rollback":
                plan = seal(store, Path(scratch), named(number), day=act)
                if not obstacle(store.log.head(), plan):
                    make_live(store, plan)
                if act >= newest and not held:
                    stack, newest = [*stack, plan.version], act
            assert store.log.live() == (stack[-1] if stack else None)
