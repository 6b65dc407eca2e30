"""`[tools]`, and the other restrictions in a Kimi config."""

import pytest

from acp_adapter.config.problems import ConfigInvalid
from tests.harness.configs import settings_with
from tests.harness.provider import call, say
from tests.harness.world import POOL

YOLO = 'default_permission_mode = "yolo"'


async def test_a_disabled_tool_is_off_for_subagents_and_their_checks_too(world):
    world.configure(POOL + '[tools]\ndisabled = ["Bash", "AgentSwarm", "fetchurl"]', top=YOLO)
    touch, task = ("Bash", {"command": "touch made"}), {"description": "d", "prompt": "Try it."}

    def script(request):
        if request.results:
            return say("Done.")
        delegations = ("Agent", task), ("Agent", task | {"verify": "touch made"})
        return call(touch, *(delegations if request.model == "main-model" else ()))

    world.provider.script = script
    done = await world.run("run", "Go")
    assert done.stdout == "Done.\n"
    assert 'names no tool with fetchurl; did you mean "FetchURL"?' in done.stderr
    assert not (world.cwd / "made").exists()
    assert {request.model for request in world.provider.requests} == {"main-model", "cheap-model"}
    assert not any({"Bash", "AgentSwarm"} & set(request.tools) for request in world.provider.requests)


async def test_only_enabled_tools_are_on_and_they_work(world):
    world.configure('[tools]\nenabled = ["Grep", "Write", "TaskOutput", "Glob"]\ndisabled = ["Glob"]', top=YOLO)
    world.write("a.txt", "needle")
    world.provider.play(call(("Grep", {"pattern": "needle"}), ("Write", {"path": "b", "content": "x"})), say("Done."))
    await world.run("run", "Go")
    last = world.provider.requests[-1]
    assert set(last.tools) == {"Grep", "Write", "Job"}
    assert "a.txt" in last.results[0]
    assert (world.cwd / "b").read_text() == "x"


async def test_the_guard_on_dangerous_commands_asks_even_in_yolo(world):
    world.configure("[permission]\ndangerous_command_guard = true", top=YOLO)
    kept, gone = world.write("folder/a", ""), world.write("report-final.txt", "")
    lines = ["rm -rf folder", "rm -fr folder", "rm -r -f folder", "rm -f report-final.txt"]
    world.provider.play(*(call(("Bash", {"command": line})) for line in lines), say("Done."))
    await world.run("run", "Go")
    assert (kept.exists(), gone.exists()) == (True, False)


def test_turning_off_kimis_tool_for_images_keeps_read_from_them():
    found = settings_with("[tools]\ndisabled = ['ReadMediaFile']")
    assert [(rule.decision, rule.pattern[:11]) for rule in found.rules] == [("deny", "Read(*.{png")]


def test_mcp_tools_are_matched_by_glob_or_by_server():
    tools = settings_with('[tools]\ndisabled = ["mcp__a__delete*", "mcp__b"]').file.tools
    names = ["mcp__a__delete_x", "mcp__a__list", "mcp__b__list", "mcp__bc__list"]
    assert list(filter(tools.allows, names)) == ["mcp__a__list", "mcp__bc__list"]


@pytest.mark.parametrize("line", ["disable = ['Bash']", "disabled = 'Bash'", "disabled = [['Bash']]"])
def test_a_typo_that_would_leave_a_tool_on_is_refused(line):
    with pytest.raises(ConfigInvalid, match=r"tools\.disable"):
        settings_with(f"[tools]\n{line}")


def test_older_names_for_limits_hold():
    tables = "[loop_control]\nmax_steps_per_run = 7\nmax_retries_per_step = 2\n[swarm]\ntimeout_ms = 900"
    found = settings_with(tables, top="default_model = 'k3'\ndefault_thinking = false")
    file = found.file
    assert (file.loop_control.max_steps_per_turn, file.loop_control.max_attempts_per_step) == (7, 2)
    assert (file.subagent.timeout_ms, file.thinking.enabled, found.warnings) == (900, False, ())
    assert not settings_with("[thinking]\nmode = 'off'").file.thinking.enabled
    assert settings_with("[thinking]\nmode = 'off'\nenabled = true").file.thinking.enabled


def test_kimi_clis_name_for_chat_completions():
    found = settings_with("[providers.old]\ntype = 'openai_legacy'\nbase_url = 'http://127.0.0.1:1/v1'")
    assert found.bind("old:m").endpoint.wire == "chat"
