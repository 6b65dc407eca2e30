"""Only `config/spelling` knows the config's other spellings, and a form's view of the file loses none of them."""

import re
from copy import deepcopy
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import acp_adapter
from acp_adapter.config.parsed import ParsedConfig
from acp_adapter.config.spelling.view import as_written, view_of
from acp_adapter.config.tables import merged

PACKAGE = Path(acp_adapter.__file__).parent
# As a key in quotes or as an attribute. Advice to the user may still show a [section].
SPELLINGS = re.compile(
    r"""["'.](subagent_models|secondary_model|provider_id|default_provider|provider_registries|default_thinking"""
    r"|max_steps_per_run|max_retries_per_step|dangerous_command_guard|http_headers|bearer_token_env_var|openai_legacy)\b"
    r"|KIMI_SECONDARY|_BASE_URL|file\.subagents\b|\"subagents\", \"allowed_models\""
)


def test_no_other_code_names_a_spelling():
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".js") and path.parent.name != "spelling"]
    found = {
        (str(path.relative_to(PACKAGE)), word[0]) for path in sources for word in SPELLINGS.finditer(path.read_text())
    }
    assert found == {("sessions/commands.py", '"secondary_model')}  # the name of a slash command


PLACES = st.sampled_from(
    [
        *("models", "models.x.name", "models.x.model", "models.x.provider_id", "models.x.provider"),
        *("swarm.timeout_ms", "subagent", "subagent.timeout_ms", "loop_control.max_steps_per_run"),
        *("subagent.models.x", "subagent.models.x.description", "secondary_model.models.x"),
        *("mcp_servers.x.url", "mcp_servers.x.type", "mcp_servers.x.http_headers.A", "mcp_servers.x.headers.B"),
        "permission.rules",
    ]
)
RULES = [{"decision": "deny", "tool": "Bash", "match": "rm *"}, {"decision": "ask", "pattern": "Edit"}, "Read"]
VALUES = st.sampled_from(["", "text", "http://host", 0, 3, {}, [{"name": "a"}], RULES])


@given(st.lists(st.tuples(PLACES, VALUES), max_size=6))
def test_the_view_means_what_the_file_does_and_is_written_back_as_it_was(values):
    written = {}
    for place, value in values:
        for key in reversed(place.split(".")):
            value = {key: deepcopy(value)}
        written = merged(written, value)
    before, view = deepcopy(written), view_of(written)
    assert ParsedConfig(view).file == ParsedConfig(written).file
    assert as_written(view, written) == written == before
