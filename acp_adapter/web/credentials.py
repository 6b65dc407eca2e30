"""Finds the stored credentials that a change would send to another host or hand to another command."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from acp_adapter.config.parsed import misspelt_urls
from acp_adapter.config.problems import Problem, dotted
from acp_adapter.config.schema import ProviderConfig
from acp_adapter.config.spelling.normalise import normalise, with_env_applied
from acp_adapter.config.spelling.places import credentials_in
from acp_adapter.config.tables import KeyPath, matches, table_in
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import Provider, UnusableProvider, origin


class Credential(Struct, frozen=True):
    """A value that may be secret, and who is given it."""

    place: KeyPath
    value: str  # as `repr` spells it, since a faulty one may be a list
    receiver: str
    receiver_kind: str  # "host" or "command"


def misdirected(old: Json, new: Json, typed: list[object]) -> list[Problem]:
    """A credential may go to a new receiver only if the change spells it out, which puts it among those `typed`."""
    stored, spelt_out = list(_credentials(old)), set(map(repr, typed))
    receivers: dict[str, set[str]] = {}
    for each in stored:
        receivers.setdefault(each.value, set()).add(each.receiver)
    problems = []
    for each in _credentials(new):
        if each.value in receivers and each.receiver not in receivers[each.value]:
            cause, key = f"belongs to the old {each.receiver_kind}, and is not given to a new one", dotted(each.place)
            if each.place[-1] == "api_key_env":
                if _is_carried_over(each, stored, new):
                    problems.append(Problem(key, f"its key {cause}; remove it and save, then set it again"))
            elif each.value not in spelt_out:
                problems.append(Problem(key, f"the stored value {cause}; enter it again, or remove it"))
    return list(dict.fromkeys(problems))


def _is_carried_over(variable: Credential, stored: list[Credential], new: Json) -> bool:
    """The API shows a variable's name, so posting it proves nothing. It is new only if another provider keeps it."""
    holders = (each.place[1] for each in stored if each.value == variable.value)
    return any(name == variable.place[1] or name not in table_in(new, "providers") for name in holders)


def _credentials(written: Json) -> Iterator[Credential]:
    config = normalise(written)
    for place, table in matches(config, "providers.*", "models.*", kind=dict):
        yield from _in_table(place, table, origin(intended_url(config, *map(str, place))), "host")
    for place, table in matches(config, "mcp_servers.*", "agents.*", kind=dict):
        # The arguments count as part of a command, because `npx one` and `npx other` are different programs.
        command, arguments, url = _words(table.get("command")), _words(table.get("args")), str(table.get("url", ""))
        yield from _in_table(place, table, (origin(url), command + arguments), "host" if url else "command")
        for key, words in (("command", command[1:]), ("args", arguments)):
            yield from (Credential((*place, key), repr(word), repr(command[:1]), "command") for word in words)


def _words(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def _in_table(place: KeyPath, table: Json, receiver: object, receiver_kind: str) -> Iterator[Credential]:
    for keys, value in credentials_in(str(place[0]), table):
        yield Credential((*place, *keys), repr(value), repr(receiver), receiver_kind)


def intended_url(config: Json, section: str, name: str) -> str:
    """Where a provider's or a model's table, valid or not, is meant to send its key."""
    table = table_in(config, section, name)
    for key in ("base_url", *misspelt_urls(section, table)):
        if url := table.get(key):
            return str(url)
    if section == "models":
        return intended_url(config, "providers", str(table.get("provider")))
    env = {variable: str(value) for variable, value in table_in(table, "env").items()}
    kind = str(table["type"]) if "type" in table else None
    with suppress(UnusableProvider):
        return Provider(name, with_env_applied(name, ProviderConfig.model_construct(type=kind, env=env))).url
    return ""
