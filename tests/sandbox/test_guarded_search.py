import os
import random
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from acp_adapter.permissions import guarded_index
from acp_adapter.permissions.guarded_index import GuardedIndex


@pytest.mark.parametrize("polled", [0, 3, 1000])
def test_the_search_keeps_up_with_any_changes(tmp_path, monkeypatch, polled):
    monkeypatch.setattr(guarded_index, "_POLLED_FOLDERS", polled)
    monkeypatch.setattr(guarded_index, "_POLLED_REMOTE_FOLDERS", polled)
    dice, index = random.Random(polled), GuardedIndex()

    def place():
        return tmp_path.joinpath(*dice.choices("ab", k=dice.randint(1, 4)))

    changes = [
        *[lambda: place().mkdir(parents=True), lambda: (place() / ".env").touch()] * 4,
        *[lambda: place().rename(place())] * 3,
        *[lambda: (place() / "plain").touch(), lambda: (place() / "plain").unlink()] * 2,
        lambda: (place() / ".env").unlink(),
        lambda: shutil.rmtree(place()),
    ]
    for _ in range(200):
        for change in dice.choices(changes, k=4):
            with suppress(OSError):
                change()
        root = dice.choice([tmp_path, tmp_path / "a"])
        expected = {f"{folder}/.env" for folder, _, names in os.walk(root) if ".env" in names}
        assert {each.path for each in index.find([root], ())} == expected


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify.")
def test_a_new_ordinary_file_costs_far_less_than_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(guarded_index, "_POLLED_FOLDERS", 0)
    monkeypatch.setattr(guarded_index, "_POLLED_REMOTE_FOLDERS", 0)
    for number in range(2000):
        (tmp_path / str(number // 50) / str(number)).mkdir(parents=True)
    index = GuardedIndex()
    index.find([tmp_path], ())

    def cost(make, name):
        make(tmp_path / "0/0" / name)
        began = time.thread_time()
        index.find([tmp_path], ())
        return time.thread_time() - began

    assert 2 * min(cost(Path.touch, name) for name in "abc") < min(cost(Path.mkdir, name) for name in "xyz")


def test_a_folder_that_a_rule_covers_is_found_once_and_still_searched_for_the_rest(tmp_path):
    for name in ("vendor/a/b.go", "vendor/a/.env", "vendor/a/c.sql", "vendor/d.go"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = GuardedIndex().find([tmp_path], ("vendor/**", "*.sql"))
    assert {os.path.relpath(each.path, tmp_path) for each in found} == {"vendor", "vendor/a/.env", "vendor/a/c.sql"}
