import os

import pytest

from uw_perception.core.errors import ConfigError
from uw_perception.system import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UW_PERCEPTION_CACHE", str(tmp_path))
    monkeypatch.setenv("UW_PERCEPTION_CACHE_MB", "1")
    return tmp_path


def add(name, kilobytes=300, used_at=None):
    entry = cache.cached((name,), ".bin", lambda path: path.write_bytes(bytes(1000 * kilobytes)))
    if used_at:
        os.utime(entry, (used_at, used_at))
    return entry


def test_what_was_used_longest_ago_goes_first(folder):
    first, _, third = (add(name, used_at=age) for age, name in enumerate("abc", 1))
    assert cache.lookup(("a",), ".bin") == first
    assert {add("d"), first, third} == set(folder.iterdir())


def test_an_entry_larger_than_the_bound_still_serves(folder):
    add("a")
    assert [add("b", 2000)] == list(folder.iterdir())


def test_an_entry_that_is_in_use_is_spared():
    model = cache.keep(add("model", used_at=1))
    add("b", 2000)
    assert model.exists()


def test_other_files_are_never_removed_but_abandoned_builds_are(folder):
    (folder / "dive.mp4").write_bytes(bytes(2 * 10**6))
    for name in (".partial-cache-old", ".partial-cache-running", "photos"):
        (folder / name).mkdir()
    for name in ("dive.mp4", ".partial-cache-old", "photos"):
        os.utime(folder / name, (1, 1))
    entry = add("a")
    assert {path.name for path in folder.iterdir()} == {"dive.mp4", ".partial-cache-running", "photos", entry.name}


def test_storing_again_replaces_the_entry(folder):
    add("a")
    assert [cache.store(("a",), ".bin", lambda path: path.write_text("new"))] == list(folder.iterdir())


def test_a_bound_that_is_no_number_is_explained(monkeypatch):
    monkeypatch.setenv("UW_PERCEPTION_CACHE_MB", "2 GB")
    with pytest.raises(ConfigError, match="whole number of megabytes"):
        add("a")
