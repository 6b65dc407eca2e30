"""Validating the config, and the schema and the docs that describe it."""

import json
import os
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.config.json_schema import json_schema
from acp_adapter.config.problems import ConfigInvalid
from acp_adapter.config.tables import merged
from acp_adapter.pool.describe import model_list, model_parameters
from acp_adapter.providers.presets import PRESETS
from acp_adapter.settings.source import ConfigSource
from acp_adapter.settings.validate import ValidationReport
from tests.harness.configs import INVALID, SECRET, only_these_variables, settings_from, settings_with, text_of

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def path(tmp_path):
    with only_these_variables(ACP_ADAPTER_HOME=str(tmp_path)):
        yield tmp_path / "config.toml"


def invalid(path, content):
    path.write_text(content)
    with pytest.raises(ConfigInvalid) as caught:
        ConfigSource().current()
    return caught.value


@pytest.mark.parametrize(("tables", "key", "message"), INVALID)
def test_one_fault_is_one_problem(path, tables, key, message):
    [problem] = invalid(path, text_of(tables)).problems
    assert problem.key == key
    assert message in problem.message


def test_wrong_types_hide_no_other_problem(path):
    tables = """
    [models.odd]
    provider = "nobody"
    model = "m"
    max_context_size = "big"
    [subagent]
    default_model = "gone"
    max_parallel = 0
    allowed_models = [1, "bare", 2]
    models = { fast = 3, "keyless:m" = "" }
    """
    assert {problem.key for problem in invalid(path, text_of(tables)).problems} == {
        "models.odd.provider",
        "models.odd.max_context_size",
        "subagent.default_model",
        "subagent.max_parallel",
        "subagent.allowed_models",
        "subagent.allowed_models.0",
        "subagent.allowed_models.2",
        "subagent.models.fast",
        "subagent.models.keyless:m",
    }


@pytest.mark.parametrize(
    ("tables", "key"),
    [
        ("[models.x]\nprovider = 1\nmodel = 'm'\n[subagent]\ndefault_model = 'x'", "models.x.provider"),
        ("[models.x]\nprovider = 'one'\n[subagent]\ndefault_model = 'x'", "models.x.model"),
        ("[subagent]\ndefault_model = 'fast'\nmodels = { fast = 1, k3 = '' }", "subagent.models.fast"),
        ("[subagent]\ndefault_model = ['fast']\nmodels = { fast = '' }", "subagent.default_model"),
        ("[subagent]\ndefualt_model = 'fast'\nmodels = { fast = '' }", "subagent.defualt_model"),
        ("[subagent]\ndefault_model = 'a'\n[subagent_models.a]\nmodel = 1", "subagent_models.a.model"),
        ("[providers.openai]\napi_key = 1\n[subagent]\ndefault_model = 'openai:m'", "providers.openai.api_key"),
        ("[providers]\nx = 1\n[subagent]\ndefault_model = 'x:m'", "providers.x"),
        ("[subagent]\ndefault_model = 'fast'\nallowed_models = ['one:big', 'fast']", "subagent.allowed_models"),
    ],
)
def test_a_fault_has_no_echo(path, tables, key):
    assert [problem.key for problem in invalid(path, text_of(tables)).problems] == [key]


def test_the_message_is_one_line_that_stands_alone(path):
    error = invalid(path, text_of('[subagent]\ndefault_model = "a\\nb\\u001b"\nmax_steps = 0'))
    assert str(error) == (
        "CONFIG_INVALID: subagent.max_steps: should be greater than or equal to 1"
        f" (and 1 more: run `acp-adapter check`) [{path}]"
    )
    assert '"a\\nb\\x1b"' in str(error.problems[1])


@pytest.mark.parametrize(
    "tables",
    [
        f"[providers.x]\napi_key = {SECRET}",
        f'[providers.x]\napi_key = "{SECRET}',
        f"[providers.x]\napi_key = ['{SECRET}']",
        f"[providers.x]\napi_key = '{SECRET}é'",
        f"[providers.x]\napi_key_env = 'sk-{SECRET}'",
        f"[providers.x]\napi_key_env = '{SECRET}'\n[subagent]\ndefault_model = 'x:m'",
        f"[providers.x]\nbase_url = 'ftp://me:{SECRET}@host'",
        f'[providers.x]\ncustom_headers = {{ a = "{SECRET}\\nb" }}',
        f"[providers]\nx = '{SECRET}'",
        f"[providers.x]\napi_key = '{SECRET}'\n[subagent]\ndefault_model = '{SECRET}'",
    ],
)
def test_no_message_holds_a_key(path, tables):
    error = invalid(path, text_of(tables))
    assert SECRET not in f"{error} {error.problems}"


def test_a_variable_that_cannot_be_a_header_is_named(path):
    os.environ["UNSET_KEY"] = f"{SECRET}\nsecond line"
    error = str(invalid(path, text_of(top="default_model = 'keyless:m'")))
    assert "UNSET_KEY holds a line break" in error
    assert SECRET not in error


def test_a_misspelt_section_is_a_warning_with_a_suggestion():
    assert settings_with("[budgets]\nturn_usd = 1").warnings == (
        'These config keys are not used: budgets (did you mean "budget"?).',
    )
    assert "models.deep.default_plan_mode (move it above" in settings_with("default_plan_mode = true").warnings[0]


def places(value, path=()):
    yield path
    for key, part in value.items() if isinstance(value, dict) else ():
        yield from places(part, (*path, key))


RICH = tomllib.loads(
    text_of("""
    [subagent]
    default_model = "fast"
    allowed_models = ["one:big", "two:big", "two:small"]
    providers = ["one"]
    models = { fast = { effort = "low", fallback = ["k3"], escalate_to = "a" }, other = "" }
    [subagent_models.a]
    model = "deep"
    price = { input = 1, output = 2 }
    [agents.other]
    command = ["x"]
    [permission]
    rules = [{ decision = "ask", pattern = "Bash" }]
    deny = { tool = "Bash", match = "rm *" }
    [models.own]
    name = "m"
    base_url = "http://127.0.0.1:4"
    api_key = "k"
    [providers.listed]
    registry = "a"
    [provider_registries.a]
    api_key = "k"
    """)
)
WORDS = st.sampled_from(["", ":", "k3", "a", "primary", "other", "one:", "keyless:m", "model", "price", "[key]"])
JUNK = st.recursive(
    WORDS | st.integers(-1, 1) | st.booleans(),
    lambda part: st.lists(part, max_size=3) | st.dictionaries(WORDS, part, max_size=3),
)


@settings(max_examples=500)
@given(st.lists(st.tuples(st.sampled_from(list(places(RICH))[1:]), JUNK | st.none()), min_size=1, max_size=4))
def test_any_damage_gives_problems_or_settings_that_work(changes):
    data = RICH
    for keys, value in changes:
        for key in reversed(keys):
            value = {key: value}
        data = merged(data, value)
    review = ValidationReport(data)
    found = review.settings
    assert isinstance(model_list(found, "k3"), str)  # the settings page previews a broken config
    if not review.problems and not review.sign_in:
        assert found.default_model in [choice.value for choice in found.models]
        assert "thinking_effort" in model_parameters(found)
        for member in found.pool.members.values():
            assert member.model in found.file.agents or found.bind_member(member, None).name == member.model


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "protocol_schemas/config.schema.json").read_text())
    assert published == json_schema(), "see acp_adapter/config/json_schema.py for the command that renews it"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"subagent": {"max_steps": "many"}}, published)


@pytest.mark.parametrize("page", ["config.md", "pool.md", "routing.md"])
def test_each_config_in_the_docs_loads_and_reads_as_shown(page):
    os.environ.update({variable: SECRET for preset in PRESETS.values() for variable in preset.key_variables})
    blocks = re.findall(r"```(toml|text)\n(.*?)\n```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for language, block in blocks:
        if language == "toml":
            found = settings_from(block)
            assert found.warnings == ()
            jsonschema.validate(tomllib.loads(block), json_schema())
        else:
            assert model_list(found, found.default_model) == block
