"""`acp-adapter check` and `acp-adapter setup`."""

import json
import stat
import sys
import tomllib
from pathlib import Path

from tests.harness.provider import call, fail, say
from tests.harness.world import ADAPTER, KEY, POOL


async def test_check_prints_the_pool_and_calls_no_model(world):
    world.configure('[subagent]\ndefault_model = "cheap"\nmodels.cheap = "quick\\u001b[2J"\n[hooks]')
    done = await world.run("check")
    assert done.returncode == 0
    assert "Available models (pass via model):\n- cheap [default]: quick\\x1b[2J\n- primary (main): " in done.stdout
    assert done.stderr == "Warning: These config keys are not used: hooks.\n"
    assert world.provider.connections == 0


async def test_check_lists_every_problem(world):
    world.configure('[subagent]\ndefault_model = "chaep"\nmax_steps = "9"\n[budget]\nturn = 1')
    done = await world.run("check")
    assert done.returncode == 1
    title, *problems = done.stderr.splitlines()
    assert title == f"CONFIG_INVALID: {world.config}"
    assert {line.split(":")[0] for line in problems} == {
        "- subagent.default_model",
        "- subagent.max_steps",
        "- budget.turn",
    }


async def test_check_fails_with_no_model_and_with_a_missing_file(world):
    world.config.unlink()
    for args, cause in ((), "acp-adapter setup"), (("--config", "absent.toml"), "does not exist"):
        done = await world.run("check", *args)
        assert done.returncode == 1
        assert cause in done.stderr


async def test_live_asks_each_model_once_and_never_falls_back(world):
    world.configure('[subagent_models.a]\nmodel = "cheap"\nfallback = ["fake:spare", "fake:main-model"]')
    world.provider.script = lambda request: (
        fail(500, f"no use: {KEY}") if request.model == "cheap-model" else call(("Read", {}))
    )
    done = await world.run("check", "--live")
    assert done.returncode == 1
    assert [request.model for request in world.provider.requests] == ["main-model", "cheap-model", "spare"]
    verdicts = [line.split()[:2] for line in done.stdout.splitlines()[-3:]]
    assert verdicts == [["ok", "main"], ["FAILED", "cheap:"], ["ok", "fake:spare"]]
    assert "no use" in done.stdout
    assert KEY not in done.stdout
    world.provider.play(call(("Read", {})))
    assert (await world.run("check", "--live")).returncode == 0


async def set_up(world, *answers, args=()):
    return await world.run("setup", *args, input="".join(f"{answer}\n" for answer in answers).encode())


async def test_setup_takes_a_new_user_to_a_first_answer(world):
    world.config.unlink()
    provider = "other", "lab", "", "no scheme", world.provider.url, "$MY_KEY", f" {KEY} "
    done = await set_up(world, *provider, "99", "1", "200k", "small", "fake-small", "", "", "", "", "")
    assert done.returncode == 0, done.stderr
    assert "The learned route has nothing to compare" in done.stdout
    assert "any other server, by its URL" in done.stdout
    assert tomllib.loads(world.config.read_text()) == {
        "default_model": "fake-large",
        "providers": {"lab": {"type": "openai", "base_url": world.provider.url, "api_key": KEY}},
        "models": {
            "fake-large": {"provider": "lab", "model": "fake-large", "max_context_size": 200_000},
            "fake-small": {"provider": "lab", "model": "fake-small", "max_context_size": 128_000},
        },
        "subagent": {
            "default_model": "fake-small",
            "route": "learned",
            "models": {"fake-small": "fast and cheap; searches, summaries and small edits"},
        },
    }
    assert stat.S_IMODE(world.config.stat().st_mode) == 0o600
    assert world.provider.listings[0]["authorization"] == f"Bearer {KEY}"
    assert KEY not in done.stdout + done.stderr
    snippet = json.loads(done.stdout[done.stdout.index("{") : done.stdout.rindex("}") + 1])
    assert snippet["agent_servers"]["acp-adapter"]["command"] == ADAPTER
    assert (await world.run("run", "Hello.")).stdout.strip() == "OK"


async def test_setup_asks_for_the_prices_that_the_learned_route_lacks(world):
    provider = f'[providers.lab]\nbase_url = "{world.provider.url}"\napi_key = "{KEY}"\n'
    world.config.write_text(f'default_model = "lab:fake-large"\n{provider}')
    done = await set_up(world, "", "", "", "fake-small", "", "", "", "15", "1,5", "$3 / $15", ".3, 1.25")
    assert (done.returncode, done.stdout.count("should be two numbers")) == (0, 2), done.stderr
    shown = (await world.run("check")).stdout
    assert "$3 in, $15 out (config)" in shown
    assert "$0.3 in, $1.25 out (config)" in shown
    assert "nothing to compare" not in shown
    world.config.write_text(world.config.read_text().replace("3.0", "0").replace("15.0", "0"))
    assert "nothing to compare" in (await world.run("check")).stdout


async def test_setup_as_a_sign_in_adds_only_the_missing_keys(world):
    before = f"""# mine
default_model = "mine:fake-large"

[providers.mine]
base_url = "{world.provider.url}"
api_key_env = "MINE_KEY"

[providers.second]
base_url = "{world.provider.url}"
api_key_env = "SECOND_KEY"

[subagent]
default_model = "second:fake-small"
"""
    world.config.write_text(before)
    world.env["MINE_KEY"] = "from-the-shell"
    done = await set_up(world, "", "", "", "", "typed-in")
    assert done.returncode == 0, done.stderr
    after = before.replace('MINE_KEY"\n', 'MINE_KEY"\napi_key = "from-the-shell"\n')
    assert world.config.read_text() == after.replace('SECOND_KEY"\n', 'SECOND_KEY"\napi_key = "typed-in"\n')
    assert stat.S_IMODE(world.config.stat().st_mode) == 0o600


async def test_setup_goes_on_without_a_list_of_models_and_honours_config(world):
    path = world.root / "own.toml"
    world.provider.models = []
    done = await set_up(world, "llamacpp", world.provider.url, "", "my:model", "8192", "", args=("--config", str(path)))
    assert done.returncode == 0, done.stderr
    assert tomllib.loads(path.read_text())["providers"] == {"llamacpp": {"base_url": world.provider.url}}
    assert "Main model: my:model" in done.stdout
    assert json.dumps(str(path)) in done.stdout


async def test_setup_asks_again_when_the_server_does_not_answer(world):
    world.config.unlink()
    wrong = f"{world.provider.url}#nothing"  # the request then has no /models in its path
    done = await set_up(world, "vllm", wrong, "first-key", "n", world.provider.url, "", "2", "", "")
    assert "Could not list the models" in done.stdout
    assert tomllib.loads(world.config.read_text())["providers"] == {"vllm": {"base_url": world.provider.url}}


async def test_setup_saves_nothing_when_it_is_stopped_or_the_file_is_broken(world):
    before = world.config.read_text()
    done = await set_up(world, "fake", "new-key")
    assert (done.returncode, world.config.read_text()) == (1, before)
    assert "nothing was saved" in done.stderr
    world.configure("[subagent")
    done = await set_up(world, "fake")
    assert (done.returncode, done.stdout) == (1, "")
    assert "bad TOML" in done.stderr


async def test_setup_takes_a_key_in_place_of_oauth_and_a_name_that_is_part_of_a_listed_one(world):
    world.config.write_text(f'[providers.mine]\nbase_url = "{world.provider.url}"\noauth.key = "file"\n')
    done = await set_up(world, "mine", KEY, "fake", "fake", "y", "", "")
    assert done.returncode == 0, done.stderr
    saved = tomllib.loads(world.config.read_text())
    assert (saved["providers"]["mine"]["api_key"], saved["default_model"]) == (KEY, "fake")


async def test_setup_asks_for_the_url_of_a_provider_that_has_none(world):
    world.config.write_text("[providers.mine]\n")
    done = await set_up(world, "mine", world.provider.url, KEY, "1", "", "")
    assert done.returncode == 0, done.stderr
    assert tomllib.loads(world.config.read_text())["providers"]["mine"]["base_url"] == world.provider.url


async def test_a_path_in_an_unknown_home_is_explained(world):
    done = await world.run("check", "--config", "~nobody-at-all/config.toml")
    assert done.returncode == 1
    assert done.stderr.startswith("acp-adapter: The home folder in ~nobody-at-all")


async def test_live_sends_the_tools_of_a_session_and_names_one_that_is_refused(world):
    def script(request):
        if "mcp__s__odd" in request.tools:
            return fail(400, "Invalid schema for function 'mcp__s__odd'")
        return call(("Read", {})) if request.asked("README") else say("OK")

    server = Path(__file__).parents[1] / "harness/strict_mcp_server.py"
    world.configure(
        f"{POOL}[mcp_servers.s]\ncommand = '{sys.executable}'\nargs = ['{server}', '2025-06-18']\n"
        "[[permission.rules]]\ndecision = 'deny'\npattern = 'FetchURL'"
    )
    world.provider.script = script
    done = await world.run("check", "--live")
    assert (done.returncode, done.stdout.count("without the tool mcp__s__odd")) == (0, 2)
    tested = world.provider.requests[-1].tools
    done = await world.run("run", "Go")
    assert (done.stdout, done.stderr.count("without the tool mcp__s__odd")) == ("OK\n", 1)
    assert world.provider.requests[-1].tools == tested
    assert {"Agent", "mcp__s__seen"} <= tested.keys()
