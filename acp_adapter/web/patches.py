"""From a patch that was written against the redacted config to one that is safe for the real one."""

from collections.abc import Iterator
from contextlib import suppress

from acp_adapter.config.editing import merged
from acp_adapter.config.kimi import ENV_NAMES, normalise, table_in, with_env_applied
from acp_adapter.config.problems import Location, Problem, dotted
from acp_adapter.config.schema import ProviderConfig
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import Provider, UnusableProvider, origin
from acp_adapter.web.redact import MASK, public

_URL_NAMES = {url_name for _, url_name in ENV_NAMES.values()}
_MOVED = "belongs to the old host, and is not sent to a new one"


class SafePatch:
    """`patch` may be applied to `data` only if there are no `problems`."""

    def __init__(self, posted: Json, data: Json) -> None:
        self.problems: list[Problem] = []
        self.patch = self._without_masks(posted, public(data), ())
        old, new = normalise(data), normalise(merged(data, self.patch))
        for section in ("providers", "models"):
            for name in table_in(old, section):
                tables = (table_in(table_in(config, section), name) for config in (old, new, self.patch))
                followers = list(_followers(f"{section}.{name}", *tables))
                if followers and origin(_url(old, section, name)) != origin(_url(new, section, name)):
                    self.problems += followers

    def _without_masks(self, posted: Json, shown: Json, place: Location) -> Json:
        """Whatever comes back just as it was redacted is left as it is stored."""
        patch = {}
        for name, value in posted.items():
            if name == "has_api_key" and len(place) == 2 and place[0] == "providers":
                continue
            if isinstance(value, dict):
                patch[name] = self._without_masks(value, table_in(shown, name), (*place, name))
            elif value is None or not (fault := _fault(value)):
                patch[name] = value
            elif value != shown.get(name):
                self.problems.append(Problem(dotted((*place, name)), fault))
        return patch


def _fault(value: object) -> str | None:
    """Why a value cannot be written as it is."""
    if isinstance(value, dict | list):
        return next(filter(None, map(_fault, value.values() if isinstance(value, dict) else value)), None)
    if value is None:
        return "holds a null, which TOML does not have"
    return f"holds {MASK}, which stands for a secret; write the whole value" if MASK in str(value) else None


def _followers(key: str, old: Json, new: Json, change: Json) -> Iterator[Problem]:
    """The credentials that a change to a provider's or a model's table keeps."""
    if old.get("api_key") and new.get("api_key") and not change.get("api_key"):
        yield Problem(f"{key}.api_key", f"the stored key {_MOVED}; enter the key again, or remove it")
    for name, what in (("api_key_env", "variable"), ("api_key_command", "command")):
        if old.get(name) and new.get(name) == old[name]:
            yield Problem(f"{key}.{name}", f"this {what}'s key {_MOVED}; remove it and save, then set it again")
    for section in ("custom_headers", "env"):
        for name in table_in(new, section):
            if name not in table_in(change, section) and name not in _URL_NAMES:
                yield Problem(f"{key}.{section}.{name}", f"its value {_MOVED}; enter it again, or remove it")


def _url(config: Json, section: str, name: str) -> str:
    """Where a provider's or a model's table, valid or not, sends its key."""
    table = table_in(table_in(config, section), name)
    if url := table.get("base_url"):
        return str(url)
    if section == "models":
        return _url(config, "providers", str(table.get("provider")))
    env = {variable: str(value) for variable, value in table_in(table, "env").items()}
    kind = str(table["type"]) if "type" in table else None
    with suppress(UnusableProvider):
        return Provider(name, with_env_applied(name, ProviderConfig.model_construct(type=kind, env=env))).url
    return ""
