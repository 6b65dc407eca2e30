"""Works out the changes whose steps depend on how the config is spelt: renaming, and adding to the pool."""

from typing import Any

from msgspec import Struct

from acp_adapter.config.schema import PoolSection, SlotConfig
from acp_adapter.config.spelling.normalise import env_names
from acp_adapter.config.spelling.places import Reference
from acp_adapter.config.spelling.pool import SLOTS, Pool
from acp_adapter.config.tables import KeyPath, table_in
from acp_adapter.jsontext import Json


class Edit(Struct, frozen=True, omit_defaults=True):
    """Sets a place to `value`, or moves what is there `to` another. With neither, it removes what is there."""

    place: KeyPath
    value: Any = None
    to: KeyPath | None = None


def rename_uses(uses: list[Reference], new: str, pool: Pool) -> list[Edit]:
    edits = []
    for use in uses:
        name = new + use.suffix
        edits.append(Edit(use.place, to=(*use.place[:-1], name)) if use.is_key else Edit(use.place, name))
        if use.place == (pool.section, "models", pool.default):  # It may be the default by being first.
            edits.append(Edit((pool.section, "default_model"), name))
    return edits


def rename_variables(view: Json, old: str, new: str, old_type: str | None, new_type: str | None) -> list[Edit]:
    """The names in a provider's `env` depend on its type or its id, so a rename may have to change them too."""
    env = ("providers", old, "env")
    names = zip(env_names(old, old_type), env_names(new, new_type), strict=True)
    return [Edit((*env, was), to=(*env, now)) for was, now in names if was != now and was in table_in(view, *env)]


def add_entry(pool: Pool, name: str) -> list[Edit]:
    """The other members and the default stay as they are."""
    default = pool.members.get(pool.default or "")
    edits = [Edit((pool.section, "default_model"), pool.default or name)]
    if default and default.place == (pool.section, "default_model"):  # A table of entries must list it.
        edits.append(Edit((pool.section, "models", default.name), {}))
    return [*edits, Edit((pool.section, "models", name), {})]


def add_slot(pool: Pool, name: str, model: str, view: Json) -> list[Edit]:
    """The other members and the default stay as they are."""
    default = pool.members.get(pool.default or "")
    edits = _secondary_pool_moved(pool, view) if pool.is_secondary else []
    if default and default.place[0] != SLOTS:
        edits.append(Edit(("subagent", "default_model"), default.name))
    return [*edits, Edit((SLOTS, name), {"model": model})]


def _secondary_pool_moved(pool: Pool, view: Json) -> list[Edit]:
    """A slot would switch off a pool in [secondary_model], so that pool first moves to [subagent]."""
    written, taken = table_in(view, pool.section), table_in(view, "subagent")
    keys = [key for key in written if key in PoolSection.model_fields and taken.get(key) in (None, "", [], {})]
    edits = [Edit((pool.section, key), to=("subagent", key)) for key in keys]
    for member in pool.members.values():
        place = (SLOTS, member.name) if member.is_slot else ("subagent", "models", member.name)
        if member.is_slot:
            edits += [Edit((pool.section, key), to=(*place, key)) for key in written if key in SlotConfig.model_fields]
            edits.append(Edit((*place, "model"), member.model))
        if member.effort:  # The section's own effort held for every member.
            edits.append(Edit((*place, "effort"), member.effort))
    return [*edits, Edit((pool.section,))]
