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
from twotower.release.actions import resume, rollback
from twotower.release.decision import Mode, Promote, decide
from twotower.release.retention import prune_versions
from twotower.version.store import Store

A, B, C, D = map(named, "abcd")
NO_GRACE = Prune(keep=1, grace_hours=0)


@pytest.fixture
def store(tmp_path):
    """Versions a, b and c went live on days 1, 2 and 3."""
    store = Store(tmp_path / "store")
    for day, name in enumerate((A, B, C), 1):
        make_live(store, seal(store, tmp_path, name, day=day))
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


def test_a_rollbacks_hold_outlasts_a_reembed_and_ends_by_hand(store):
    assert rollback(store, "").on_hold
    after = make_live(store, plan_of("b2", day=2, reembeds=B))
    assert after.on_hold and after.rolled_back
    after = resume(store, "")
    assert not after.on_hold and after.rolled_back and resume(store, "") == after
    rollback(store, "")
    after = make_live(store, store.plan(C), Mode.BY_HAND)
    assert not after.on_hold and not after.rolled_back


@pytest.mark.parametrize("damage", ["a file", "the folder"])
def test_a_rollback_passes_over_a_damaged_target_and_names_it(store, caplog, damage):
    def spoil(name):
        if damage == "a file":
            store.objects.put(f"versions/{name}/labels/file.json", b"x")
        else:
            store.objects.delete_folder(f"versions/{name}")

    spoil(B)
    assert (rollback(store, "").live, store.log.head().targets) == (A, [])
    assert B in caplog.text
    make_live(store, store.plan(C), Mode.BY_HAND)
    spoil(A)
    with pytest.raises(DamagedError, match=f"(?s)No rollback target is intact.*{A}"):
        rollback(store, "")
    assert store.log.live() == C


@pytest.mark.parametrize("lost", ["log", f"versions/{C}", f"versions/{C}/labels"])
def test_prune_deletes_nothing_without_a_live_version_to_go_by(store, lost):
    store.objects.delete_folder(lost)
    before = store.names()
    with pytest.raises(DamagedError, match="nothing is pruned"):
        prune(store, Prune(keep=0, grace_hours=0))
    assert store.names() == before


def test_a_damaged_rollback_target_is_not_counted_among_those_kept(store):
    store.objects.delete_folder(f"versions/{B}/labels")
    assert prune(store) == []


def test_versions_of_a_lost_log_get_their_grace_when_a_new_one_starts(store, tmp_path):
    store.objects.delete_folder("log")
    for name in (A, B, C):
        age(store, name, 100)
    make_live(store, seal(store, tmp_path, D, day=4))
    assert prune(store, Prune()) == []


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
    store.objects.delete("log/0000000001.json")  # which is younger than these now seem
    assert prune(store, Prune(keep=0, grace_hours=48)) == [named("unused")]


def test_prune_spares_a_build_under_way_and_what_it_reads_until_it_is_abandoned(store):
    store.runs.begin(plan_of(D, warm_start=A))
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
        make_live(store, plan, Mode.BY_HAND)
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
                head = store.log.head()
                if decide(plan, head, store.plan_if_usable(head.live), Mode.AUTOMATIC) == Promote():
                    make_live(store, plan)
                if act >= newest and not held:
                    stack, newest = [*stack, plan.version], act
            assert store.log.live() == (stack[-1] if stack else None)
