"""OAuth, against a server on the official SDK that the test starts."""

import re
import sys
from pathlib import Path

import anyio
import httpx
import pytest

from tests.harness.tool_session import tool_session
from tests.harness.world import ADAPTER, POOL
from tests.mcp.test_servers import listing, notice

SERVER = str(Path(__file__).parents[1] / "harness" / "oauth_mcp_server.py")
WHOAMI = ("mcp__hosted__whoami", {})
WITHHELD = "You sent [key withheld], and hold [key withheld]"
COMMAND = "`acp-adapter mcp login hosted`"


@pytest.fixture
async def url():
    async with await anyio.open_process([sys.executable, SERVER], env={}) as process:
        try:
            yield f"http://127.0.0.1:{int(await process.stdout.receive())}/mcp"
        finally:
            process.kill()


async def log_in(world, name):
    """Run the command, and follow its link as a browser would."""
    async with await anyio.open_process([ADAPTER, "mcp", "login", name, "--no-open"], env=world.env) as process:
        said = ""
        while not (link := re.search(r"(http://127\.0\.0\.1\S+)\n", said)):
            said += (await process.stderr.receive()).decode()
        async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            (await browser.get(link[1])).raise_for_status()
        assert await process.wait() == 0


async def test_sign_in_refresh_and_sign_out(world, url):
    world.configure(f"{POOL}[mcp_servers.hosted]\nurl = '{url}'\n")
    async with tool_session(world, "yolo") as session:
        await session.ask_model()
        assert "HTTP 401" in (await notice(session, COMMAND))[0]
        await log_in(world, "hosted")
        [tokens] = world.home.glob("oauth*")
        assert (tokens.stat().st_mode & 0o777, world.home.stat().st_mode & 0o777) == (0o600, 0o700)

        # No process of ours has used the tokens yet.
        show_tokens = ("Bash", {"command": f"grep -aoE '(access|refresh)-[0-9a-f]+' {tokens}"})
        world.configure()
        async with tool_session(world, "yolo") as other:
            assert "[key withheld]" in await other.do(show_tokens)
        world.configure(f"{POOL}[mcp_servers.hosted]\nurl = '{url}'\n")

        await listing(session, WHOAMI[0])
        assert await session.do(WHOAMI) == WITHHELD
        await session.do(("mcp__hosted__expire", {}))
        assert await session.do(WHOAMI) == WITHHELD  # These are new tokens.
        assert "[key withheld]" in await session.do(show_tokens)

        await session.do(("mcp__hosted__expire", {"refresh_too": True}))
        assert COMMAND in await session.do(WHOAMI)
        await log_in(world, url)  # An editor's server has no name in the config.
        assert await session.do(WHOAMI) == WITHHELD

        assert (await world.run("mcp", "logout", "hosted")).returncode == 0
        assert COMMAND in await session.do(WHOAMI)
    left = str(session.editor.wire) + world.log + "".join(request.raw.decode() for request in world.provider.requests)
    assert not re.search(r"(access|refresh)-[0-9a-f]{32}", left + tokens.read_text("latin-1"))


async def test_a_wrong_name_says_what_to_do(world):
    world.configure(f"{POOL}[mcp_servers.notes]\ncommand = 'notes'\n")
    done = await world.run("mcp", "login", "note")
    assert (done.returncode, 'did you mean "notes"?' in done.stderr, "give its URL" in done.stderr) == (1, True, True)


async def test_an_error_of_several_lines_keeps_its_line_breaks(world):
    world.config.unlink()
    assert "Run `acp-adapter setup`.\n\nOr set" in (await world.run("mcp", "login", "notes")).stderr
