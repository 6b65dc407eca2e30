"""No text from a model, a file or a provider reaches a terminal or a pipe as an escape sequence."""

import json
import re

from tests.harness.provider import call, fail, say

ESCAPES = "\x1b[2J\x9b31m\x7f\x07\r\u202e"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


async def test_a_piped_answer_is_text_and_keeps_its_lines_and_tabs(world):
    world.provider.play(call(("Read", {"path": f"a{ESCAPES}b"}), text=ESCAPES + "Looking"), say(f"a\tb\r\nc{ESCAPES}é"))
    done = await world.run("run", "Go")
    assert done.stdout == "a\tb\nc\\x1b[2J\\x9b31m\\x7f\\x07\\r\\u202eé\n"
    assert not CONTROL.search(done.stderr)


async def test_json_holds_the_exact_answer_and_no_raw_control(world):
    world.provider.play(say(f"a{ESCAPES}b"))
    done = await world.run("run", "--json", "Go")
    assert json.loads(done.stdout)["answer"] == f"a{ESCAPES}b"
    assert not CONTROL.search(done.stdout)


async def test_a_providers_error_and_a_name_in_the_config_are_text(world):
    world.configure('[permission]\nrules = [{ decision = "deny", pattern = "No\\u001b[2Jtool" }]\n')
    checked = await world.run("check")
    world.configure()
    world.provider.play(fail(400, f"bad{ESCAPES}request"))
    failed = await world.run("run", "Go")
    assert ("tool" in checked.stderr, "request" in failed.stderr) == (True, True)
    assert not CONTROL.search(checked.stdout + checked.stderr + failed.stdout + failed.stderr)
