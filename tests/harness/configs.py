"""Configs for tests that load one in this process. Nothing here is ever called over the network."""

import os
import tomllib
from pathlib import Path
from unittest import mock

from acp_adapter.settings.validate import ValidationReport

SECRET = "sk_Zq81LmP0aaTTb7Yx"
BASE = """
[providers.one]
base_url = "http://127.0.0.1:1/v1"
api_key = "key-of-provider-one"

[providers.two]
base_url = "http://127.0.0.1:2/v1"
api_key = "key-of-provider-two"

[providers.keyless]
base_url = "http://127.0.0.1:3/v1"
api_key_env = "UNSET_KEY"

[models.k3]
provider = "one"
model = "big"
capabilities = ["thinking"]
default_effort = "high"

[models.fast]
provider = "two"
model = "small"

[models.deep]
provider = "two"
model = "big"
capabilities = ["always_thinking"]
support_efforts = ["low", "high", "max"]
default_effort = "max"
"""

# For each cause of CONFIG_INVALID: tables to add to BASE, the key of the one problem, and a part of its message.
INVALID = [
    ("[subagent", "", "at line 30"),
    ("[subagent]\nmax_steps = 'many'", "subagent.max_steps", "should be a whole number"),
    ("[subagent.models]\nfast = ''", "subagent.default_model", "is required with a models table (fast)"),
    (
        "[subagent]\ndefault_model = 'fsat'\nmodels = { fast = '', k3 = '' }",
        "subagent.default_model",
        '"fsat" is not in the pool (fast, k3); did you mean "fast"?',
    ),
    ("[subagent]\ndefault_model = 'fsat'", "subagent.default_model", 'did you mean "fast"?'),
    ("[models.x]\nprovider = 'onee'\nmodel = 'm'", "models.x.provider", 'did you mean "one"?'),
    ("[subagent]\ndefault_model = 'nobody:m'", "subagent.default_model", '"nobody" is not a provider'),
    ("[models.x]\nprovider = 'one'\nmodel = 'm'\nfallback = ['gone']", "models.x.fallback", '"gone" is not a model'),
    ("[subagent]\ndefault_model = 'fast'\nmodels = { fast = '', primary = '' }", "subagent.models.primary", "rename"),
    ("[subagent_models.inherit]\nmodel = 'fast'", "subagent_models.inherit", "is reserved"),
    ("[subagent.models]\nfast = ''\n[subagent_models.fast]\nmodel = 'k3'", "subagent_models.fast", "both a slot and"),
    (
        "[subagent_models]\na = { model = 'k3', default = true }\nb = { model = 'k3', default = true }",
        "subagent_models.b.default",
        '"a" is already the default',
    ),
    ("[subagent]\ndefault_model = 'keyless:m'", "subagent.default_model", "UNSET_KEY is not set"),
    ("[subagent]\nallowed_models = ['one/big']", "subagent.allowed_models", 'did you mean "one:big"?'),
    ("[subagents]\nallowed_models = ['one:']", "subagents.allowed_models", "is not provider:model"),
    ("[subagent]\nallowed_models = ['nobody:m']", "subagent.allowed_models", "is not a provider"),
    ("[subagent]\ndefault_model = 'fast'\nallowed_models = ['one:big']", "subagent.default_model", 'add "two:small"'),
    (
        "[subagent_models.a]\nmodel = 'k3'\nfallback = ['fast']\n[subagents]\nallowed_models = ['one:big']",
        "subagent_models.a.fallback",
        'add "two:small"',
    ),
    (
        "[subagent_models.a]\nmodel = 'k3'\nescalate_to = 'deep'\n[subagents]\nallowed_models = ['one:big']",
        "subagent_models.a.escalate_to",
        'add "two:big"',
    ),
    ("[subagent_models.a]\nmodel = 'k3'\nescalate_to = 'gone'", "subagent_models.a.escalate_to", "is not a model"),
    (
        "[subagent_models]\na = { model = 'k3', escalate_to = 'b' }\nb = { model = 'k3', escalate_to = 'a' }",
        "subagent_models.b.escalate_to",
        "(a -> b -> a)",
    ),
    ("[subagent_models.a]\nmodel = 'k3'\neffort = 'hgih'", "subagent_models.a.effort", 'did you mean "high"?'),
    ("[secondary_model]\nproviders = ['twoo']", "secondary_model.providers", 'did you mean "two"?'),
    ("[subagent]\nforce = true", "subagent.default_model", "is required with force"),
    ("[secondary_model]\nmodel = 'gone'", "secondary_model.model", "is not a model"),
    ("[budget]\nsession_usd = 5", "budget.session_usd", "set models.k3.price"),
    ("[budget]\nsesion_usd = 5", "budget.sesion_usd", 'did you mean "session_usd"?'),
    ("[budget]\nturn_usd = nan", "budget.turn_usd", "finite"),
    ("[[permission.rules]]\ndecision = 'never'\npattern = 'Bash'", "permission.rules.0.decision", '"deny"'),
    ("[[permission.rules]]\ndecision = 'deny'\npattern = 'Bash(rm'", "permission.rules.0.pattern", "Tool(glob)"),
    ("[[permission.rules]]\ndecision = 'deny'\npatern = 'Bash'", "permission.rules.0.patern", 'mean "pattern"?'),
    ("[mcp_servers.x]\nargs = []", "mcp_servers.x", "either command or url"),
    ("[agents.fast]\ncommand = ['x']", "agents.fast", "also a model alias"),
    ("[agents.x]\ncommand = 7", "agents.x.command", "should be a list"),
    ("[[hooks]]\nevent = 'Stop'", "hooks.0.command", "is required"),
    ("[[hooks]]\nevent = 'PreToolUse'\ncommand = 'x'\nmatcher = '(Bash'", "hooks.0.matcher", "regular expression"),
    ("[providers.x]\nbaseurl = 'http://127.0.0.1:1'", "providers.x.baseurl", 'did you mean "base_url"?'),
    ("[models.x]\nprovider = 'one'\nmodel = 'm'\napi_key = 'k'\nurl = 'http://b'", "models.x.url", '"base_url"?'),
    ("[providers.x]\nbase_url = 'localhost:1'", "providers.x.base_url", "starts with https://"),
    ("[providers.x]\napi_key = '${MY_KEY}'", "providers.x.api_key", "name the variable in api_key_env"),
    ("[providers.x]\ncustom_headers = { 'a b' = 'c' }", "providers.x.custom_headers.a b", "header name"),
    ("[providers.x]\ntype = 'vertexai'\n[subagent]\ndefault_model = 'x:m'", "subagent.default_model", "vertexai"),
    (
        "[providers.x]\ntype = 'KIMI'\n[subagent_models]\na.model = 'x:m'\nb.model = 'x:n'",
        "subagent_models.a.model",
        'did you mean "kimi"?',
    ),
    ("[subagent]\ntimeout_ms = 1" + "0" * 400, "subagent.timeout_ms", "should be less than"),
    (
        "[models.gpt-4.1]\nprovider = 'one'\nmodel = 'm'\n[subagent]\ndefault_model = 'gpt-4.1'",
        "models.gpt-4",
        'needs quotes, as in "gpt-4.1"',
    ),
    ("[subagent]\ndefault_model = 'k2.5'\n[subagent.models]\nk2.5 = ''", "subagent.models.k2", 'as in "k2.5"'),
    ("[budget]\ndefault_permission_mode = 'plan'", "budget.default_permission_mode", "move it above"),
    (
        "[models.x]\nprovider = 'one'\nmodel = 'm'\nbase_url = 'http://127.0.0.1:2'\n[subagent]\ndefault_model = 'x'",
        "subagent.default_model",
        'not on the host of provider "one"; give it its own api_key',
    ),
    ("[providers.openai]\noauth.key = 'k'\n[subagent]\ndefault_model = 'openai:m'", "subagent.default_model", "OAuth"),
]


def text_of(tables="", top='default_model = "k3"'):
    return top + BASE + tables


def only_these_variables(**variables):
    return mock.patch.dict(os.environ, variables, clear=True)


def settings_from(text):
    return load(tomllib.loads(text))


def settings_with(tables="", **options):
    return settings_from(text_of(tables, **options))


def load(data):
    return ValidationReport(data).usable(Path("config.toml"))
