"""Finds the stored credentials that a change would send to another host or hand to another command."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from acp_adapter.config.kimi import ENV_NAMES, normalise, table_in, with_env_applied
from acp_adapter.config.parsed import misspelt_urls
from acp_adapter.config.problems import KeyPath, Problem, dotted
from acp_adapter.config.schema import ProviderConfig
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import Provider, UnusableProvider, origin

_URL_NAMES = {url_name for _, url_name in ENV_NAMES.values()}
_KEYS = ("api_key", "api_key_env", "api_key_command", "bearer_token_env_var")
_TABLES = ("custom_headers", "headers", "http_headers", "env")


class Credential(Struct, frozen=True):
    """A value that may be secret, and who is given it."""

    place: KeyPath
    value: str  # as `repr` spells it, since a faulty one may be a list
    receiver: str
    is_for_host: bool


def misdirected(old: Json, new: Json, typed: list[object]) -> list[Problem]:
    """A credential may go to a new receiver only if the change spells it out, which puts it among those `typed`."""
    stored, spelt_out = list(_credentials(old)), set(map(repr, typed))
    receivers: dict[str, set[str]] = {}
    for each in stored:
        receivers.setdefault(each.value, set()).add(each.receiver)
    problems = []
    for each in _credentials(new):
        if each.value in receivers and each.receiver not in receivers[each.value]:
            kind = "host" if each.is_for_host else "command"
            cause = f"belongs to the old {kind}, and is not given to a new one"
            if each.place[-1] == "api_key_env":
                if _is_carried_over(each, stored, new):
                    problems.append(_problem(each, f"its key {cause}; remove it and save, then set it again"))
            elif each.value not in spelt_out:
                problems.append(_problem(each, f"the stored value {cause}; enter it again, or remove it"))
    return list(dict.fromkeys(problems))


def _is_carried_over(variable: Credential, stored: list[Credential], new: Json) -> bool:
    """The API shows a variable's name, so posting it proves nothing. It is new only if another provider keeps it."""
    holders = (each.place[1] for each in stored if each.value == variable.value)
    return any(name == variable.place[1] or name not in table_in(new, "providers") for name in holders)


def _problem(credential: Credential, message: str) -> Problem:
    return Problem(dotted(credential.place), message)


def _credentials(written: Json) -> Iterator[Credential]:
    config = normalise(written)
    for section in ("providers", "models"):
        for name in table_in(config, section):
            table = table_in(config[section], name)
            yield from _in_table((section, name), table, origin(intended_url(config, section, name)), is_for_host=True)
    for section in ("mcp_servers", "agents"):
        for name in table_in(config, section):
            yield from _of_program((section, name), table_in(config[section], name))


def _of_program(place: KeyPath, table: Json) -> Iterator[Credential]:
    """The arguments count as part of a command, because `npx one` and `npx other` are different programs."""
    command, arguments, url = _words(table.get("command")), _words(table.get("args")), str(table.get("url", ""))
    yield from _in_table(place, table, (origin(url), command + arguments), is_for_host=bool(url))
    for key, words in (("command", command[1:]), ("args", arguments)):
        yield from (Credential((*place, key), repr(word), repr(command[:1]), is_for_host=False) for word in words)


def _words(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def _in_table(place: KeyPath, table: Json, receiver: object, *, is_for_host: bool) -> Iterator[Credential]:
    values: dict[KeyPath, object] = {(key,): table.get(key) for key in _KEYS}
    values |= {(key, name): value for key in _TABLES for name, value in table_in(table, key).items()}
    for keys, value in values.items():
        if value and not (place[0] == "providers" and keys[-1] in _URL_NAMES):
            yield Credential((*place, *keys), repr(value), repr(receiver), is_for_host)


def intended_url(config: Json, section: str, name: str) -> str:
    """Where a provider's or a model's table, valid or not, is meant to send its key."""
    table = table_in(table_in(config, section), name)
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
