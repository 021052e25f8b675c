import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.versions import make_live, seal
from twotower.errors import DamagedError, InputError, MissingVersionError, TooNewError
from twotower.store import cache
from twotower.store.checksums import digest
from twotower.version.store import Store


@pytest.fixture
def store(location):
    return Store(location)


def test_an_empty_store_has_nothing_live_and_is_not_created_by_looking(tmp_path):
    store = Store(tmp_path / "none")
    assert (store.log.live(), store.names(), store.log.tail(5)) == (None, [], [])
    assert not (tmp_path / "none").exists()


def test_one_of_racing_creators_wins(store):
    for round_ in range(5):
        key = f"race/{round_}"
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(store.objects.create, [key] * 8, [b"%d" % n for n in range(8)]))
        assert won.count(True) == 1
        assert store.objects.get(key) == b"%d" % won.index(True)


def test_a_fork_after_using_an_object_store_gets_an_error_and_no_hang(s3_server):
    store = Store(s3_server.new_location())
    assert store.log.live() is None
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            store.log.live()
        finally:
            os._exit("was forked" not in str(sys.exception()))
    assert os.waitpid(child, 0)[1] == 0


def test_a_version_comes_back_as_it_went_in(store, tmp_path):
    plan = seal(store, tmp_path, "a")
    folder, manifest = store.fetch("a")
    assert (folder / "labels/file.json").read_text() == "a"
    assert manifest.plan == plan


@pytest.mark.parametrize("content", [b"b", b"", None])
def test_a_changed_or_missing_file_is_named(store, tmp_path, content):
    seal(store, tmp_path, "a")
    store.objects.delete("versions/a/labels/file.json")
    if content is not None:
        store.objects.put("versions/a/labels/file.json", content)
    with pytest.raises(DamagedError, match=r"labels/file\.json"):
        store.fetch("a")


def test_an_edited_or_borrowed_manifest_is_damage(store, tmp_path):
    seal(store, tmp_path, "a")
    original = store.objects.get("versions/a/manifest.json")
    store.objects.put("versions/b/manifest.json", original)
    store.objects.put("versions/a/manifest.json", original.replace(b"2024-01", b"2025-01"))
    for name in "ab":
        with pytest.raises(DamagedError, match=r"manifest\.json"):
            store.manifest(name)


def test_a_newer_format_is_refused_by_name(store, tmp_path):
    seal(store, tmp_path, "a")
    body = json.loads(store.objects.get("versions/a/manifest.json"))
    store.objects.put("versions/a/manifest.json", json.dumps(body | {"format": 7}).encode())
    with pytest.raises(TooNewError, match=r"format 7.*up to 2.*Upgrade"):
        store.fetch("a")


@pytest.mark.parametrize("name", ["../a", "a/../a", "", "nope"])
def test_a_name_that_is_no_version_is_bad_input(store, tmp_path, name):
    seal(store, tmp_path, "a")
    with pytest.raises(MissingVersionError, match="has no version"):
        store.manifest(name)


def test_another_process_sees_each_release(store, location, tmp_path):
    reader = Store(location)
    for day, name in enumerate("abc"):
        make_live(store, seal(store, tmp_path, name, day=day))
        assert reader.log.live() == name
    assert [(e.number, e.was, e.live) for e in reader.log.tail(2)] == [(2, "a", "b"), (3, "b", "c")]


def test_a_url_with_credentials_is_refused_without_repeating_them():
    with pytest.raises(InputError, match="credentials") as error:
        Store("s3://key:sec/ret@bucket/store")
    assert "sec/ret" not in str(error.value)


def test_readers_of_s3_keep_a_private_copy_mend_it_and_drop_old_ones(
    s3_server, tmp_path, monkeypatch
):
    store = Store(s3_server.new_location())
    for name in "abc":
        seal(store, tmp_path, name)
    file = store.fetch("a")[0] / "labels/file.json"
    first = file.stat()
    assert file.parents[2].stat().st_mode & 0o077 == 0
    store.fetch("a")
    assert file.stat().st_mtime_ns == first.st_mtime_ns
    file.write_text("x")
    store.fetch("a")
    assert file.read_text() == "a"

    monkeypatch.setattr(cache, "IN_USE_SECONDS", -1)
    kept = [store.fetch(name)[0] for name in "bc"]
    assert not file.exists()
    assert all(folder.exists() for folder in kept)
    store.delete("b")
    assert [folder.exists() for folder in kept] == [False, True]


def test_a_manifest_may_hold_fields_and_settings_that_this_code_does_not_know(store, tmp_path):
    plan = seal(store, tmp_path, "a", settings={"no such table": {"key": 1}})
    body = json.loads(store.objects.get("versions/a/manifest.json"))
    del body["checksum"]
    body["plan"]["spec"]["towers"]["added later"] = body["stats"]["added later"] = 1
    content = json.dumps(body | {"checksum": digest(body)})
    store.objects.put("versions/a/manifest.json", content.encode())
    assert store.fetch("a").manifest.plan == plan


def test_a_log_entry_under_another_number_is_damage(store, tmp_path):
    make_live(store, seal(store, tmp_path, "a"))
    store.objects.put("log/0000000002.json", store.objects.get("log/0000000001.json"))
    with pytest.raises(DamagedError, match="0000000002"):
        store.log.head()
