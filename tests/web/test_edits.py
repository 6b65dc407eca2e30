"""Adding to the pool and renaming leave the rest of the config meaning what it did."""

import tomllib

import pytest

from acp_adapter.config.editing import edit
from acp_adapter.config.tables import merged
from acp_adapter.settings.validate import ValidationReport
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.edits import add_to_pool, rename
from acp_adapter.web.patches import PatchedConfig
from acp_adapter.web.redact import Form
from tests.harness.settings_page import CONFIG

POOLS = [
    '[subagent]\ndefault_model = "fast_model"',
    '[subagent]\nproviders = ["acme"]\nroute = "learned"',
    '[subagent_models.a]\nmodel = "fast_model"\n[subagent_models.b]\nmodel = "big"\nescalate_to = "fast_model"',
    '[secondary_model]\nmodel = "fast_model"\ndefault_effort = "low"\nmax_output_size = 9\nfallback = ["acme:x"]',
    '[secondary_model]\ndefault_model = "fast_model"\neffort = "low"\nrule = "Be frugal."\nfollow_main = false',
    '[secondary_model]\nproviders = ["acme"]\nforce = true',
    '[secondary_model.models]\nfast_model = "quick"\n"acme:x" = { effort = "high", fallback = ["fast_model"] }',
]


def after(text, make_edits):
    """The settings before and after the edits, which are applied to the page's shape of the config as the page does."""
    data, form = tomllib.loads(text), Form()
    draft, (config, hidden) = DraftConfig(data, data), form.show(data)

    def parent(place):
        table = config
        for name in place[:-1]:
            table = table.setdefault(name, {})
        return table

    for each in make_edits(draft):
        if each.to:
            parent(each.to)[each.to[-1]] = parent(each.place).pop(each.place[-1])
        elif each.value is None:
            del parent(each.place)[each.place[-1]]
        else:
            parent(each.place)[each.place[-1]] = each.value
    report = ValidationReport(PatchedConfig(config, {}, hidden).result)
    assert (report.problems, report.settings.warnings) == ([], ())
    return draft.settings, report.settings


def meaning(settings, added=None):
    pool = settings.pool
    members = [each for each in pool.members.values() if each.name != added]
    facts = sorted(
        repr((each.name, each.model, each.hint, each.effort, each.fallback, each.escalate_to)) for each in members
    )
    return repr((facts, pool.default, pool.force, pool.rule, pool.follow_main, settings.file.subagent.route))


@pytest.mark.parametrize("pool", POOLS)
def test_the_pool_stays_whole(pool):
    for name, is_slot in (("reviewer", True), ("acme:new", False)):
        old, new = after(CONFIG + pool, lambda draft: add_to_pool(draft, name, is_slot=is_slot))  # noqa: B023
        assert name in new.pool.members
        assert meaning(new, added=name) == meaning(old)
    for section, name, to in (("models", "fast_model", "fleet"), ("providers", "acme", "ace")):
        old, new = after(CONFIG + pool, lambda draft: rename(draft, section, name, to))  # noqa: B023
        assert meaning(new) == meaning(old).replace(name, to)


@pytest.mark.parametrize(("name", "prefix", "to"), [("kimi", "KIMI", "work"), ("home", "OPENAI", "anthropic")])
def test_a_renamed_provider_keeps_the_key_and_the_url_in_its_env(name, prefix, to):
    env = f'{{ {prefix}_API_KEY = "a-key", {prefix}_BASE_URL = "http://127.0.0.1:9/v1" }}'
    text = f'default_model = "{name}:x"\nproviders.{name}.env = {env}'
    old, new = after(text, lambda draft: rename(draft, "providers", name, to))
    was, now = (each.registry.model(each.default_model).provider.endpoint() for each in (old, new))
    assert (now.base_url, now.api_key, now.wire) == (was.base_url, "a-key", was.wire)


def test_a_rename_keeps_the_tables_place_and_comments():
    text = (
        CONFIG.replace("[providers.acme]", "# Mine\n[providers . acme]  # a proxy") + "[providers.acme.env]\nA = 'b'\n"
    )
    old = tomllib.loads(text)
    new = merged(old, {"providers": {"acme": None, "my home": old["providers"]["acme"]}})
    renames, renamed = (
        [(("providers", "acme"), "my home")],
        text.replace(" . acme", '."my home"').replace(".acme.", '."my home".'),
    )
    assert edit(text, old, new, renames) == renamed
    new["providers"]["my home"]["base_url"] = "http://127.0.0.1:9/v2"
    assert edit(text, old, new, renames) == renamed.replace("/v1", "/v2")


def test_an_ignored_section_and_two_pairs_in_one_item_are_reported():
    text = '[subagent]\ndefault_model = "big"\nallowed_models = ["acme:big-1", "acme:q:8b", "acme:x, acme:y"]\n'
    report = ValidationReport(tomllib.loads(CONFIG + text + POOLS[3]))
    assert [problem.message for problem in report.problems] == [
        '"acme:x, acme:y" is more than one pair; make each an item of the list'
    ]
    assert report.settings.warnings[0].startswith("[secondary_model] is ignored")
