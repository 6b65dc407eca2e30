"""The settings API, through the real process."""

import socket
import sqlite3
import stat
import subprocess
from contextlib import closing

import anyio
import pytest

from acp_adapter.messages import Spend, Usage
from acp_adapter.store.attempts import add_attempt
from acp_adapter.store.database import Database
from acp_adapter.store.sessions import find
from tests.harness.attempts import attempt
from tests.harness.provider import FakeProvider, call
from tests.harness.settings_page import COMMAND, CONFIG, environment, problems, provider_patch, settings_server


@pytest.fixture(scope="module")
async def process(tmp_path_factory):
    async with settings_server(tmp_path_factory.mktemp("home")) as server:
        yield server


@pytest.fixture
def web(process):
    process.file.write_text(CONFIG)
    return process


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_a_wrong_token_host_or_origin_is_refused(web, headers, status):
    for route in ("config", "models", "usage", "about"):
        assert (await web.get(route, headers=headers)).status_code == status
    for route in ("config", "preview", "test/provider"):
        assert (await web.post(route, {"default_model": "fast_model"}, headers=headers)).status_code == status
    assert web.file.read_text() == CONFIG


async def test_the_page_needs_no_token_and_may_load_nothing_from_elsewhere(web):
    page = await web.client.get("/", headers={"Authorization": ""})
    assert "acp-adapter settings" in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert (await web.client.get("/", headers={"Host": "other.example"})).status_code == 403


async def test_a_patch_changes_only_what_it_names(web):
    patch = {"subagent": {"default_model": "fast_model", "models": {"fast_model": "cheap"}}}
    echoed = (await web.post("config", patch | {"models": {"fast_model": {"price": None}}})).json()
    assert echoed == (await web.get("config")).json()
    assert echoed["subagent"] == web.saved["subagent"] == patch["subagent"]
    assert echoed["providers"]["acme"] == {"type": "openai", "base_url": "http://127.0.0.1:9/v1", "has_api_key": True}
    assert web.file.read_text().startswith(CONFIG.partition("price")[0])
    assert "price" not in web.saved["models"]["fast_model"]


async def test_an_invalid_patch_lists_every_problem_and_leaves_the_file(web):
    patch = {"subagent": {"default_model": "fsat_model", "max_steps": "many"}, "budget": {"turn_used": 1}}
    found = problems(await web.post("config", patch))
    assert found.keys() == {"subagent.default_model", "subagent.max_steps", "budget.turn_used"}
    assert 'did you mean "fast_model"' in found["subagent.default_model"]
    assert web.file.read_text() == CONFIG


@pytest.mark.parametrize("patch", [{"subagent": {"allowed_models": [None]}}, {"notes": [None]}, {"providers": [1]}])
async def test_what_toml_or_the_schema_cannot_hold_is_invalid(web, patch):
    assert problems(await web.post("config", patch))
    assert web.file.read_text() == CONFIG


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b'{"a":' * 17 + b"1" + b"}" * 17, 400),
        (b'{"a":' + b"[" * 400_000 + b"]" * 400_000 + b"}", 400),
        (b'{"a":"' + b"x" * 2**20 + b'"}', 413),
    ],
    ids=["cut", "list", "deep", "very deep", "large"],
)
async def test_a_bad_body_is_refused(web, body, status):
    assert (await web.post("config", body)).status_code == status
    assert web.file.read_text() == CONFIG


@pytest.mark.parametrize(
    "rest",
    ["Content-Length: 99999999999\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\nffffff\r\n" + "x" * (2**20 + 1)],
    ids=["declared", "chunked"],
)
async def test_a_large_body_is_refused_before_it_ends(web, rest):
    head = (
        f"POST /api/v1/config HTTP/1.1\r\nHost: localhost\r\nAuthorization: {web.client.headers['Authorization']}\r\n"
    )
    async with await anyio.connect_tcp("127.0.0.1", web.client.base_url.port) as stream:
        await stream.send((head + rest).encode())
        assert (await stream.receive()).startswith(b"HTTP/1.1 413")


async def test_the_test_buttons_try_the_draft_without_saving_it(web):
    async with FakeProvider(lambda request: call(("Read", {}))) as provider:
        patch = provider_patch(base_url=provider.url, api_key="typed-key")
        listing = (await web.post("test/provider", {"name": "acme", "patch": patch})).json()
        assert (listing["ok"], listing["models"]) == (True, provider.models)
        assert (await web.post("test/model", {"name": "fast_model", "patch": patch})).json()["ok"]
        [request] = provider.requests
        assert (request.model, request.headers["authorization"]) == ("small-1", "Bearer typed-key")
        assert {"Read", "Agent"} <= request.tools.keys()
    assert web.file.read_text() == CONFIG


async def test_a_save_against_an_old_revision_is_refused(web):
    revision = (await web.get("config")).headers["ETag"]
    web.file.write_text(CONFIG.replace("SECRET-acme-key", "rotated"))
    patch = {"default_model": "fast_model"}
    assert (await web.post("config", patch, headers={"If-Match": revision})).status_code == 412
    assert web.saved["default_model"] == "big"
    revision = (await web.get("config")).headers["ETag"]
    assert (await web.post("config", patch, headers={"If-Match": revision})).status_code == 200


async def test_saves_at_the_same_time_all_land(web):
    async with anyio.create_task_group() as tasks:
        for number in range(12):
            tasks.start_soon(web.post, "config", {"models": {f"m{number}": {"provider": "acme", "model": "x"}}})
    assert len(web.saved["models"]) == 14


async def test_the_preview_is_the_drafts_list_as_the_main_agent_reads_it(web):
    patch = {"subagent": {"default_model": "fast_model", "models": {"big": "hard", "fast_model": "cheap"}}}
    lines = (await web.post("preview", patch)).json()["text"].splitlines()
    assert lines[:3] == [
        "Available models (pass via model):",
        "- fast_model [default]: cheap",
        "- big [main model]: hard",
    ]
    assert web.file.read_text() == CONFIG


async def test_models_are_listed_without_derived_ids(web):
    slot = '[subagent_models.quick]\nmodel = "acme:tiny"\nmax_output_size = 9\n'
    web.file.write_text(f'{CONFIG}{slot}[models.__secondary__]\nprovider = "acme"\nmodel = "x"\n')
    items = (await web.get("models")).json()["items"]
    assert [(item["id"], item["model"]) for item in items] == [
        ("big", "big-1"),
        ("fast_model", "small-1"),
        ("acme:tiny", "tiny"),
    ]


async def test_bad_toml_is_reported_with_its_line_and_never_overwritten(web):
    web.file.write_text(broken := CONFIG.replace('type = "openai"', "type = openai"))
    assert "line 5" in problems(await web.get("config"), "CONFIG_INVALID")[""]
    assert "line 5" in problems(await web.post("config", {"default_model": "big"}))[""]
    assert web.file.read_text() == broken


async def test_a_config_is_built_from_nothing_step_by_step(web):
    web.file.unlink()
    assert (await web.get("config")).json() == {}
    for step in (
        provider_patch(base_url="http://127.0.0.1:9/v1", api_key_env="NOT_SET"),
        {"models": {"big": {"provider": "acme", "model": "big-1"}}},
        {"default_model": "big"},
        provider_patch(api_key="typed-key"),
    ):
        assert (await web.post("preview", {})).json()["needs_setup"]
        assert (await web.post("config", step)).status_code == 200
    assert not (await web.post("preview", {})).json()["needs_setup"]
    assert stat.S_IMODE(web.file.stat().st_mode) == 0o600


async def test_usage_is_summed_by_day_and_model_and_read_while_a_session_writes(web):
    with closing(Database(web.home)) as database:
        database.run("INSERT INTO sessions VALUES (1, 's', '/', NULL, 0, '')")
        for spend in (
            *[Spend("fast", True, 1, Usage(input=100, output=10), 0.25, 2.0)] * 2,
            Spend("local", True, 1, Usage(input=7), None, 1.0),
        ):
            find(database, "s").add_spend(spend)
        for cost in (0.5, None):
            add_attempt(database, attempt(session="s", cost=cost, cost_on_main=4.0))
    with closing(sqlite3.connect(database.path, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        usage = (await web.get("usage?days=7")).json()
    fast, local = usage["items"]
    assert (fast["model"], fast["requests"], fast["usage"]["input"], fast["cost"]) == ("fast", 2, 200, 0.5)
    assert (local["model"], local["cost"]) == ("local", None)
    assert usage["saving"].items() >= {"cost": 0.5, "cost_on_main": 4.0, "partial": True}.items()


@pytest.mark.parametrize("days", ["0", "-1", "soon", "9" * 5000])
async def test_a_bad_period_is_refused(web, days):
    assert (await web.get("usage", params={"days": days})).status_code == 400


async def test_the_browser_is_given_an_address_that_works_once(tmp_path):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        browser = tmp_path / "browser"
        browser.write_text(f'#!/usr/bin/env bash\necho "$1" > /dev/tcp/127.0.0.1/{port}\n')
        browser.chmod(0o700)
        async with settings_server(tmp_path, arguments=(), BROWSER=str(browser)) as web:
            async with await listener.listeners[0].accept() as stream:
                address = (await stream.receive()).decode().strip()
            assert web.url.partition("token=")[2] not in address
            assert web.url.endswith((await web.client.get(address)).headers["Location"])
            assert (await web.client.get(address)).headers["Location"] == "/"


def test_a_taken_port_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*COMMAND, "--no-open", "--port", str(taken.getsockname()[1])]
        result = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "--port 0" in result.stderr
    assert "Traceback" not in result.stderr
