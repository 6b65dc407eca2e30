"""Whatever the file holds, its secrets stay out of the API's view, and that view can be posted back."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_adapter.config.tables import merged
from acp_adapter.jsontext import dumps, loads
from acp_adapter.web.patches import PatchedConfig
from acp_adapter.web.redact import MASK, Form, public, public_url

SECTIONS = ["providers", "mcp_servers", "agents", "models", "subagent", "permission", "services"]
NAMES = st.sampled_from([*SECTIONS, "x", "rules", "price", "command", "base_url", "type", "description"])
SECRET_NAMES = st.sampled_from(["api_key", "custom_headers", "headers", "env", "args", "oauth", "token"])
SECRETS = st.sampled_from(["SECRET", ["SECRET"], {"name": "SECRET"}, [{"name": "SECRET"}]])
PLAIN = st.sampled_from(["", "text", "https://me:SECRET@host/v1", "http://host?k=SECRET", 1, 0.5, True, date.min])
VALUES = st.recursive(PLAIN, lambda parts: st.lists(parts, max_size=2) | st.dictionaries(NAMES, parts, max_size=3))


def nested(path, value):
    return {path[0]: nested(path[1:], value)} if path else value


ENTRIES = st.sampled_from([(section, "x") for section in ("providers", "mcp_servers", "agents", "models", "services")])
FILES = st.builds(
    lambda rest, entry, inner, name, secret: merged(rest, nested([*entry, *inner, name], secret)),
    st.dictionaries(NAMES, VALUES),
    ENTRIES,
    st.lists(NAMES, max_size=1),
    SECRET_NAMES,
    SECRETS,
)


@given(FILES)
def test_the_view_has_no_secret_and_posting_it_back_changes_nothing(data):
    shown = dumps(public(data))
    assert b"SECRET" not in shown
    safe = PatchedConfig(loads(shown), data)
    assert (safe.problems, safe.result) == ([], data)


@given(FILES)
def test_the_pages_view_has_no_secret_and_its_tags_give_the_whole_file_back(data):
    form = Form()
    view, hidden = form.show(data)
    shown = dumps(view)
    assert b"SECRET" not in shown
    assert form.show(PatchedConfig(loads(shown), {}, hidden).result)[0] == loads(shown)


@pytest.mark.parametrize(
    "path", ["subagent.rule", "subagent.models.api_key", "providers.x.api_key_env", "default_model"]
)
def test_a_tag_cannot_move_a_secret_to_where_it_would_be_shown(path):
    form, data = Form(), {"providers": {"x": {"api_key": "SECRET"}}}
    view, hidden = form.show(data)
    tag = view["providers"]["x"]["api_key"]
    safe = PatchedConfig(nested(path.split("."), tag), data, hidden)
    assert ([problem.key for problem in safe.problems], str(safe.result).count("SECRET")) == ([path], 1)


@pytest.mark.parametrize(
    ("path", "is_shown"),
    [
        ("/openai/deployments/gpt-4o-mini-2024-07-18?api-version=2024-10-21", True),
        ("/v1/projects/acme-production-412907/locations/northamerica-northeast1", True),
        ("/550e8400-e29b-41d4-a716-446655440000/v1", False),
        ("/correct-horse-battery-staple/v1", False),
        ("/serving-endpoints/databricks-claude-sonnet-4", True),
        ("/sk-Zk3Lq9Xw2Rb7Tn5V/v1", False),
        ("/v1?api-version=2024-10-21&key=abc", False),
    ],
)
def test_a_deployments_name_is_shown_and_a_token_is_not(path, is_shown):
    assert (public_url(f"https://host.example{path}") == f"https://host.example{path}") == is_shown


@pytest.mark.parametrize(
    ("command", "is_shown"),
    [("uv sync --group=dev", True), ("PAT=abc npm ci", False), ("npm ci --_authToken abc", False)],
)
def test_a_worktree_command_is_shown_unless_it_may_hold_a_secret(command, is_shown):
    assert public({"subagent": {"worktree_setup": command}})["subagent"]["worktree_setup"] == (
        command if is_shown else MASK
    )
