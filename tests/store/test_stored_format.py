"""What users have stored opens in every later release. If a test here fails, mend the code and not the dump."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from acp_adapter.agent.records import Record
from acp_adapter.sessions.setup import State
from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import CHILD_SESSIONS
from tests.harness.provider import TYPES
from tests.harness.stress.screen import unfinished
from tests.harness.world import POOL

DUMPS = sorted((Path(__file__).parents[1] / "stored").glob("*.sql"))
NEVER_STORED = {("Terminal", "type"), ("Terminal", "id")}


def stored_values(dump):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(dump.read_text())
        return [body for (body,) in database.execute("SELECT body FROM records UNION SELECT state FROM sessions")]


def fields_in(value):
    """As (tag, field, value), at every depth."""
    if isinstance(value, dict):
        yield from ((value.get("type"), name, item) for name, item in value.items())
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from fields_in(item)


def leaves(body):
    return [field for field in fields_in(json.loads(body)) if not isinstance(field[2], dict | list)]


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_every_stored_field_is_still_read(dump):
    """A renamed field with a default would otherwise be dropped in silence."""
    for body in stored_values(dump):
        kept = leaves(msgspec.json.encode(msgspec.json.decode(body, type=Record | State)))
        assert [field for field in leaves(body) if field not in kept] == []


def test_the_dumps_hold_every_field_that_can_be_stored():
    """For a new one, extend tests/stored/__main__.py and add a dump."""
    bodies = (json.loads(body) for dump in DUMPS for body in stored_values(dump))
    held = {(tag, name) for body in bodies for tag, name, _ in fields_in(body) if isinstance(tag, str)}
    types = msgspec.json.schema(Record | State)["$defs"]
    shapes = [shape["properties"] for shape in types.values()]
    assert {(fields["type"]["enum"][0], name) for fields in shapes for name in fields} - held == NEVER_STORED


@pytest.mark.parametrize("type", TYPES.values())
@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
async def test_a_stored_session_loads_replays_and_continues(world, dump, type):
    world.configure(POOL + '[models.main.overrides]\nsupport_efforts = ["low", "high"]\n', type=type)
    with closing(sqlite3.connect(world.home / "sessions.db")) as database:
        database.executescript(dump.read_text())
    async with world.editor(CHILD_SESSIONS) as editor:
        [listed] = (await editor.request("session/list"))["sessions"]
        opened = await editor.open("load", session := listed["sessionId"])
        assert (listed["title"], listed["additionalDirectories"]) == ("First request", ["/stored"])
        assert [option["currentValue"] for option in opened["configOptions"]] == [
            "main",
            "low",
            "accept-edits",
            "cheap",
        ]
        assert all(said in editor.said(session) for said in ("Seen.", "Compacted", "Edited.", "All done."))
        assert {card["name"] for card in editor.cards()} >= {"Read", "Edit", "Agent", "AgentSwarm", "Verify"}
        assert editor.updates("plan")[-1]["entries"][0]["content"] == "Keep it"
        assert editor.updates("usage_update", session)[-1]["cost"]["amount"] > 0
        assert unfinished(editor.updates()) == []

        cut_off = editor.updates("subagent_update")[-1]["sessionId"].partition(":")[2]
        main = delegating(world, spawn("Go on", resume=cut_off))
        assert await editor.prompt(session, "New request") == "end_turn"

    *_, child, last = world.provider.requests
    assert header(main.results[0])["status"] == "completed"
    # A conversation that was stored on an earlier day is also told today's date.
    assert [text for text in child.user_texts if not text.startswith("<system>Date: ")] == ["Unfinished task", "Go on"]
    assert last.system.startswith("Be brief.")
    assert all(map(last.asked, ("The summary.", "Second request", "A background subagent", "Last request")))
    assert not last.asked("Refused request")
