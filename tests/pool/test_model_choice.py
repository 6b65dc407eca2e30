"""Which model and effort a subagent gets, and how the pool reads."""

import os
import tomllib

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from acp_adapter.config.tables import merged
from acp_adapter.errors import Failure
from acp_adapter.pool.choices import default_choices, set_default_patch
from acp_adapter.pool.choose import ExternalAgent, ModelRequest, choose, escalations, recall
from acp_adapter.pool.describe import model_list, model_parameters
from acp_adapter.providers.families import LEVELS, fit, in_order
from tests.harness.configs import load, only_these_variables, settings_with, text_of

POOL = "[subagent]\ndefault_model = 'fast'\nmodels = { k3 = 'hard', fast = '', deep = { effort = 'low' } }\n"
PAIRS = "[subagents]\nallowed_models = ['one:big', 'two:big', 'two:small', 'keyless:m']\n"


@pytest.fixture(autouse=True)
def _scrubbed():
    with only_these_variables():
        yield


def outcome(tables, caller=("k3", "medium"), **wanted):
    settings = settings_with(tables)
    binding = choose(settings, ModelRequest(**wanted), settings.bind(*caller)).target
    return f"{binding.endpoint.provider}:{binding.model} {binding.effort}"


@pytest.mark.parametrize(
    ("tables", "wanted", "expected"),
    [
        ("", {}, "one:big medium"),
        ("", {"effort": "low"}, "one:big low"),
        ("", {"model": "", "provider": "", "effort": ""}, "one:big medium"),
        (POOL, {}, "two:small None"),
        (POOL, {"effort": "high"}, "two:small None"),
        (POOL, {"session_default": "deep"}, "two:big low"),
        (POOL, {"session_default": "deep", "profile_model": "k3"}, "one:big high"),
        (POOL, {"profile_model": "k3", "model": "deep", "profile_effort": "max"}, "two:big max"),
        (POOL, {"model": "deep", "effort": "medium", "profile_effort": "max"}, "two:big high"),
        (POOL, {"model": "deep", "effort": "off"}, "two:big low"),
        (POOL, {"model": "primary"}, "one:big medium"),
        (POOL, {"profile_model": "inherit"}, "one:big medium"),
        (POOL + "[thinking]\neffort = 'low'", {"model": "k3"}, "one:big low"),
        (POOL + "[thinking]\nenabled = false", {"model": "k3"}, "one:big off"),
        (POOL + "force = true", {"profile_model": "k3", "session_default": "deep"}, "two:small None"),
        (PAIRS, {}, "one:big medium"),
        (PAIRS, {"model": "two:big"}, "two:big high"),
        (PAIRS, {"provider": "two", "model": "small"}, "two:small None"),
        (PAIRS, {"provider": "two", "model": "two:small"}, "two:small None"),
        (PAIRS, {"provider": "two"}, "two:big high"),
        (PAIRS, {"model": "big"}, "one:big medium"),
        (PAIRS, {"model": "small"}, "two:small None"),
        (PAIRS, {"provider": "one", "caller": ("one:own",)}, "one:own None"),
        (PAIRS, {"model": "one:own", "caller": ("one:own",)}, "one:own None"),
        (POOL + PAIRS, {"provider": "two", "model": "deep"}, "two:big low"),
        ("[subagent_models]\na.model = 'deep'\nb.model = 'fast'", {}, "two:big max"),
        ("[subagent_models]\na.model = 'fast'\nb = { model = 'deep', default = true }", {}, "two:big max"),
        (
            "[subagent_models.a]\nmodel = 'deep'\ndefault = true\n[subagent]\ndefault_model = 'fast'",
            {},
            "two:small None",
        ),
        ("[subagent]\nproviders = ['two']", {"model": "deep"}, "two:big max"),
        ("[secondary_model]\nmodel = 'deep'\ndefault_effort = 'low'", {"model": "secondary"}, "two:big low"),
        ("[secondary_model]\nmodels = { deep = '', fast = '' }", {}, "two:big max"),
        (POOL + "[secondary_model]\nmodel = 'gone'\nforce = true", {"model": "k3"}, "one:big high"),
    ],
)
def test_the_model_and_effort_of_a_spawn(tables, wanted, expected):
    assert outcome(tables, **wanted) == expected


@pytest.mark.parametrize(
    ("tables", "wanted", "message"),
    [
        (POOL, {"model": "fsat"}, 'did you mean "fast"? Use one of: fast, k3, deep, primary.'),
        (POOL, {"profile_model": "sonnet"}, "(the profile's) is not available"),
        (POOL, {"session_default": "gone"}, "(this session's subagent_model) is not available"),
        (POOL, {"model": "two:small"}, "is not available"),
        (POOL, {"provider": "two"}, "is not available"),
        (POOL, {"effort": "extreme"}, "Use one of: off, low, medium, high, max."),
        ("", {"model": "fast"}, "Use one of: primary."),
        (POOL + "force = true", {"model": "k3"}, "Use one of: fast."),
        (POOL + "follow_main = false", {"model": "primary"}, "Use one of: fast, k3, deep."),
        (PAIRS, {"provider": "one", "model": "small"}, '"one:small" is not available'),
        (POOL + PAIRS, {"provider": "one", "model": "fast"}, "is not available"),
        (PAIRS, {"model": "keyless:m"}, "UNSET_KEY is not set"),
        (PAIRS, {"model": "big", "caller": ("ollama:x",)}, "Use one of: one:big, two:big."),
    ],
)
def test_a_refusal_names_what_is_valid(tables, wanted, message):
    with pytest.raises(Failure) as caught:
        outcome(tables, **wanted)
    assert message in str(caught.value)


def test_kimi_variables_override_the_secondary_model_but_no_other_pool():
    os.environ.update(KIMI_SECONDARY_MODEL="deep", KIMI_SECONDARY_EFFORT="high")
    assert outcome("") == outcome("[secondary_model]\nmodel = 'fast'\neffort = 'low'") == "two:big high"
    with pytest.raises(Failure, match="KIMI_SECONDARY_MODEL is set"):
        set_default_patch(tomllib.loads(text_of("[secondary_model.models]\nfast = ''")), "fast")
    os.environ["KIMI_SECONDARY_MODEL"] = "gone"
    assert outcome(POOL) == "two:small None"
    with pytest.raises(Failure, match='KIMI_SECONDARY_MODEL: "gone" is not a model'):
        outcome("")


def test_a_patch_holds_for_its_slot_alone_and_is_not_listed():
    settings = settings_with("[subagent_models]\na = { model = 'fast', max_output_size = 9 }\nb.model = 'fast'")
    patched, plain = (choose(settings, ModelRequest(name), settings.bind("k3")).target for name in "ab")
    assert (patched.id, patched.name, patched.max_output) == ("__sm__a", "fast", 9)
    assert (plain.id, plain.max_output, settings.bind("fast").max_output) == ("fast", None, None)
    assert settings.bind(patched.id) == patched
    assert [choice.value for choice in settings.models] == ["k3", "fast", "deep"]


def test_a_slot_whose_id_is_taken_fails_closed():
    settings = settings_with("""
    [models.__sm__a]
    provider = "one"
    model = "mine"
    [subagent_models.a]
    model = "fast"
    max_output_size = 9
    """)
    assert '"a" is unavailable' in settings.warnings[0]
    assert "- a (fast) [default] [unavailable]\n" in model_list(settings, "k3")
    assert settings.bind("__sm__a").model == "mine"
    with pytest.raises(Failure, match="unavailable"):
        choose(settings, ModelRequest(), settings.bind("k3"))
    with pytest.raises(Failure, match="unavailable"):
        set_default_patch(settings.file.model_dump(exclude_unset=True), "a")


def test_a_subagent_on_the_main_model_falls_back_only_within_the_allowed_list():
    tables = "[models.m]\nprovider = 'one'\nmodel = 'own'\nfallback = ['one:other', 'fast']\n" + PAIRS
    settings = settings_with(tables)
    binding = choose(settings, ModelRequest(), settings.bind("m")).target
    assert (binding.model, [spare.name for spare in binding.fallback]) == ("own", ["fast"])


def test_escalation_follows_each_entry_to_its_own_effort():
    settings = settings_with("""
    [agents.goose]
    command = ["goose", "acp"]
    [subagent]
    default_model = "fast"
    [subagent.models]
    fast = { escalate_to = "deep" }
    deep = { effort = "high", escalate_to = "goose" }
    goose = { escalate_to = "primary" }
    """)
    caller = settings.bind("k3", "low")
    selections = escalations(settings, choose(settings, ModelRequest(effort="low"), caller), caller)
    assert [selection.name for selection in selections] == ["fast", "deep", "goose", "primary"]
    assert selections[1].target.effort == "high"
    assert [selection.target for selection in selections[2:]] == [
        ExternalAgent("goose", ("goose", "acp"), {}, None),
        caller,
    ]


@pytest.mark.parametrize(
    ("edit", "refusal"),
    [
        ({"subagent_models": None}, None),
        ({"subagent_models": {"a": {"model": "fast", "effort": "max"}}}, None),
        ({"subagent_models": None, "models": {"deep": None}}, '"deep" is not a model alias'),
        ({"models": {"deep": {"model": "newer"}}}, '"deep" now names another model'),
        ({"subagent_models": None, "subagent": {"allowed_models": ["two:small"]}}, "not in allowed_models"),
    ],
)
def test_a_resume_keeps_its_model_or_is_refused(edit, refusal):
    data = tomllib.loads(text_of("[subagent_models.a]\nmodel = 'deep'\neffort = 'low'\nmax_output_size = 9"))
    before, after = load(data), load(merged(data, edit))
    recorded = choose(before, ModelRequest(), before.bind("k3")).stored()
    if refusal:
        with pytest.raises(Failure, match=refusal):
            recall(after, recorded, after.bind("k3"))
    else:
        assert recall(after, recorded, after.bind("k3")).stored() == recorded


def test_the_list_has_the_rule_then_the_default_then_file_order_then_pairs():
    settings = settings_with(POOL + "rule = 'Be thrifty.'\nallowed_models = ['one:big', 'two:big', 'two:small']")
    assert model_list(settings, "k3", session_default="k3").splitlines()[:-1] == [
        "Be thrifty.",
        "Available models (pass via model):",
        "- k3 [default] [main model]: hard",
        "- fast",
        "- deep",
        "- one:big",
        "- two:big",
        "- two:small",
    ]
    assert model_list(settings, "k3", session_default="deep").splitlines()[2:5] == [
        "- deep [default]",
        "- k3 [main model]: hard",
        "- fast",
    ]
    assert model_parameters(settings)["provider"]["enum"] == ["one", "two"]


@pytest.mark.parametrize(
    "tables", ["", POOL + "force = true\n" + PAIRS, "[subagent]\ndefault_model = 'fast'\nfollow_main = false"]
)
def test_with_nothing_to_choose_there_is_no_list_and_no_parameter(tables):
    settings = settings_with(tables)
    assert model_list(settings, "k3") == ""
    assert list(model_parameters(settings)) == ["thinking_effort"]


@pytest.mark.parametrize(
    ("tables", "name", "patch"),
    [
        ("", "fast", {"subagent": {"default_model": "fast"}}),
        (POOL, "deep", {"subagent": {"default_model": "deep"}}),
        (POOL, "one:new", {"subagent": {"default_model": "one:new", "models": {"one:new": ""}}}),
        (POOL + "[subagent_models.a]\nmodel = 'k3'", "a", {"subagent": {"default_model": "a"}}),
        ("[subagent_models.a]\nmodel = 'k3'", "fast", {"subagent": {"default_model": "fast"}}),
        ("[secondary_model]\nmodel = 'k3'", "fast", {"subagent": {"default_model": "fast"}}),
        ("[secondary_model]\nmodel = 'k3'", "secondary", {"secondary_model": {"default_model": "secondary"}}),
        ("[secondary_model]\nmodel = 'k3'\nforce = true", "fast", {"secondary_model": {"default_model": "fast"}}),
        (
            "[secondary_model.models]\nk3 = ''",
            "fast",
            {"secondary_model": {"default_model": "fast", "models": {"fast": ""}}},
        ),
    ],
)
def test_what_secondary_model_saves(tables, name, patch):
    data = tomllib.loads(text_of(tables))
    assert set_default_patch(data, name) == patch
    assert load(merged(data, patch)).pool.default == name


NAMES = {"k3": "one:big", "fast": "two:small", "deep": "two:big", "one:big": "one:big", "one:tiny": "one:tiny"}
MODELS = st.sampled_from(list(NAMES))
EFFORTS = st.none() | st.sampled_from(LEVELS)


@st.composite
def pools(draw):
    """Valid pool sections, the `provider:model` behind each name that they offer, and their default."""
    entries = draw(st.lists(MODELS, unique=True, max_size=3))
    slots = draw(st.dictionaries(st.sampled_from(["a", "b", "big"]), MODELS, max_size=2))
    offered = {name: NAMES[name] for name in entries} | {slot: NAMES[model] for slot, model in slots.items()}
    default = draw(st.sampled_from(list(offered))) if offered else None
    extra = draw(st.lists(st.sampled_from(["one:tiny", "two:tiny", "two:big"]), max_size=2))
    allowed = [*offered.values(), *extra] if extra else []
    force, follow_main = bool(default) and draw(st.integers(0, 4)) == 4, draw(st.booleans())
    section = {"default_model": default, "allowed_models": allowed, "force": force, "follow_main": follow_main}
    patch = {
        "subagent": section | {"models": {name: {"effort": draw(EFFORTS)} for name in entries}},
        "subagent_models": {slot: {"model": model, "max_output_size": 9} for slot, model in slots.items()},
        "thinking": {"effort": draw(EFFORTS)},
    }
    offered |= {pair: pair for pair in allowed} | ({"primary": None} if follow_main or not default else {})
    return patch, {default: offered[default]} if force else offered, default or "primary"


WANTED = st.none() | st.sampled_from([*NAMES, "a", "b", "big", "tiny", "two:tiny", "primary", "inherit", "__sm__a"])
REQUESTS = st.builds(
    ModelRequest, WANTED, st.none() | st.sampled_from(["one", "two"]), EFFORTS, WANTED, EFFORTS, WANTED
)


@examples(max_examples=400)
@given(pools(), st.lists(REQUESTS, min_size=4, max_size=8), MODELS, EFFORTS)
def test_any_call_gets_what_it_asked_for_or_a_refusal(pool, requests, main, main_effort):
    patch, offered, default = pool
    settings = load(merged(tomllib.loads(text_of()), patch))
    caller = settings.bind(main, main_effort)
    assert set(model_parameters(settings).get("model", {"enum": offered})["enum"]) == set(offered)
    for wanted in requests:
        standing = None if patch["subagent"]["force"] else wanted.profile_model or wanted.session_default
        asked = (wanted.model or ("primary" if wanted.provider else standing or default)).replace("inherit", "primary")
        try:
            selection = choose(settings, wanted, caller)
        except Failure:
            assert wanted.provider or asked not in offered
            continue
        binding, pair = selection.target, selection.stored().pair
        assert pair == (offered[selection.name] or NAMES[main])
        assert asked in (selection.name, pair) or binding.model == (caller.model if asked == "primary" else asked)
        assert selection.name == asked or wanted.provider or asked not in offered
        assert wanted.provider in (None, binding.endpoint.provider)
        assert binding.endpoint.api_key == f"key-of-provider-{binding.endpoint.provider}"
        levels, effort = settings.efforts(binding.name), wanted.effort or wanted.profile_effort
        assert binding.effort in (levels or [None])
        assert effort not in levels or binding.effort == effort
        assert recall(settings, selection.stored(), caller).target == binding


@given(pools())
def test_every_name_in_the_picker_can_be_saved(pool):
    data = merged(tomllib.loads(text_of()), pool[0])
    for choice in default_choices(load(data)):
        assert load(merged(data, set_default_patch(data, choice.value))).pool.default == choice.value


@given(st.sampled_from(LEVELS), st.sets(st.sampled_from(LEVELS), min_size=1), EFFORTS)
def test_a_level_becomes_the_nearest_and_only_off_turns_thinking_off(wanted, levels, default):
    got = fit(wanted, in_order(levels), default)
    candidates = levels if wanted == "off" else (levels - {"off"} or levels)
    distances = {level: abs(LEVELS.index(level) - LEVELS.index(wanted)) for level in candidates}
    assert distances[got] == min(distances.values())
