"""`api_key_command`."""

import pytest

from acp_adapter.config.problems import ConfigInvalid
from tests.harness.configs import settings_with
from tests.harness.provider import call, fail, say
from tests.harness.world import KEY


def use_command(world, line):
    world.config.write_text(world.config.read_text().replace(f'api_key = "{KEY}"', f"api_key_command = '''{line}'''"))


async def test_a_token_is_cached_renewed_once_for_a_whole_swarm_and_never_kept_or_shown(world):
    runs = world.root / "runs"
    use_command(world, f'pwd >> {runs}; echo "token-of-run-$(grep -c . {runs})"; echo a second line')
    world.write("leak.txt", "token-of-run-1 token-of-run-2")

    def script(request):
        if request.number and request.headers["authorization"] != "Bearer token-of-run-2":
            return fail(401, f"expired: {request.headers['authorization']}")
        if request.results:
            return say("Done.")
        if request.model == "cheap-model":
            return call(("Read", {"path": "leak.txt"}))
        return call(*(("Agent", {"description": "d", "prompt": f"Task {number}"}) for number in range(3)))

    world.provider.script = script
    done = await world.run("run", "Go")
    assert done.stdout == "Done.\n"
    assert runs.read_text() == "/\n/\n"
    assert any("[key withheld] [key withheld]" in "".join(request.results) for request in world.provider.requests)
    stored = b"".join(path.read_bytes() for path in world.home.glob("*") if path.is_file() and path != world.config)
    assert b"token-of-run" not in stored + done.stderr.encode()


async def test_each_failure_names_its_cause_and_none_of_the_output(world):
    world.provider.script = lambda request: fail(401, f"bad key {request.headers['authorization']}")
    causes = {
        "printf %s%s hid den; printf %s%s hid den >&2; exit 3": "api_key_command exited with 3; run it in a terminal",
        "true": "printed no key",
        "yes": "printed far more than a key",
        "printf %s%s hid den-1234": "HTTP 401",
    }
    async with world.editor() as editor:
        for line, cause in causes.items():
            world.configure()
            use_command(world, line)
            with pytest.raises(Exception, match=cause) as caught:
                await editor.prompt(await editor.new_session(), "Go")
            assert "hidden" not in str(caught.value) + world.log
    assert len(world.provider.requests) == 2


def test_the_key_stays_on_its_providers_host():
    tables = """
    [providers.p]
    base_url = "https://a.example"
    api_key_command = "true"
    [models.x]
    provider = "p"
    model = "m"
    base_url = "https://b.example"
    """
    with pytest.raises(ConfigInvalid, match="give it its own api_key"):
        settings_with(tables, top="default_model = 'x'")
    assert settings_with(tables + "api_key = 'own'").registry.model("x").provider.endpoint().key_command is None
