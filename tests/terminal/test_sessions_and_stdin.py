"""Listing and continuing sessions, and piping input to `run`."""

import json
import sqlite3
from contextlib import closing

import anyio

from tests.harness.world import ADAPTER


async def test_sessions_are_listed_by_folder_and_continued_by_age_or_prefix(world):
    assert "Leave out --continue" in (await world.run("run", "--continue", "Go")).stderr
    elsewhere = world.write("elsewhere/file", "").parent
    async with world.editor() as editor:
        await editor.prompt(old := await editor.new_session(), "Old\x1b[2J")
        await editor.prompt(new := await editor.new_session(), "New")
        await editor.prompt(far := await editor.new_session(cwd=str(elsewhere)), "Far")
        unused = await editor.new_session()
    lines = (await world.run("sessions")).stdout.splitlines()
    assert [(line.split()[0], line.split()[-1]) for line in lines] == [(new[:8], "New"), (old[:8], r"Old\x1b[2J")]
    everywhere = json.loads((await world.run("sessions", "--all", "--json")).stdout)["sessions"]
    assert [entry["session_id"] for entry in everywhere] == [far, new, old]
    assert (everywhere[0]["cwd"], everywhere[0]["title"]) == (str(elsewhere), "Far")

    await world.run("run", "--continue", "More")
    assert world.provider.requests[-1].user_texts == ["New", "More"]
    with closing(sqlite3.connect(world.home / "sessions.db")) as database, database:
        database.execute("UPDATE sessions SET id = ? WHERE id = ?", (f"{far[:7]}x", unused))
    assert "Give more of the id" in (await world.run("run", "--resume", far[:7], "More")).stderr
    await world.run("run", "--resume", far[:8], "More")
    assert world.provider.requests[-1].user_texts == ["Far", "More"]


async def test_a_built_in_command_does_not_take_the_place_of_the_latest_session(world):
    await world.run("run", "First")
    undo, pool = await world.run("run", "/undo"), await world.run("run", "--json", "/pool")
    assert (undo.returncode, "Add --continue" in undo.stderr) == (1, True)
    assert (pool.returncode, json.loads(pool.stdout)["session_id"]) == (0, None)
    await world.run("run", "--continue", "More")
    assert world.provider.requests[-1].user_texts == ["First", "More"]


async def test_piped_input_is_sent_with_the_task(world):
    await world.run("run", "Review this", input=b"-old\n+new \xff\n")
    [sent] = world.provider.requests[-1].user_texts
    assert sent.startswith("Review this")
    assert "<stdin>\n-old\n+new \ufffd\n</stdin>" in sent


async def test_a_stdin_that_stays_open_and_silent_is_given_up_aloud(world):
    async with await anyio.open_process([ADAPTER, "run", "Go"], env=world.env, cwd=world.cwd) as process:
        assert await process.wait() == 0
        assert b"Pass --stdin" in await process.stderr.receive()
    assert world.provider.requests[-1].user_texts == ["Go"]
