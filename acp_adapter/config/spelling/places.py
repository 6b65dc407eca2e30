"""Says where a config, as it is written, keeps its names, its credentials and its pool."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from acp_adapter.config.spelling.normalise import ENV_NAMES, PROVIDER_KEYS
from acp_adapter.config.spelling.pool import ALLOW_LISTS, ENTRIES, SLOTS, Pool
from acp_adapter.config.tables import KeyPath, matches, table_in
from acp_adapter.jsontext import Json

URL_VARIABLES = sorted({url for _, url in ENV_NAMES.values()})  # in a provider's `env`
# The tables whose names the user chooses.
NAMED_TABLES = ("providers.*", "models.*", "mcp_servers.*", "agents.*", f"{SLOTS}.*", *ENTRIES)
_MEMBERS = (*ENTRIES, f"{SLOTS}.*", "secondary_model")
_PROVIDER_NAMES = ("default_provider", "models.*.provider", "subagent.providers.*", "secondary_model.providers.*")
_MODEL_NAMES = (
    *("default_model", f"{SLOTS}.*.model", "secondary_model.model"),
    *(f"{section}.{key}.*" for section, key in ALLOW_LISTS),
    *(f"{table}.fallback.*" for table in ("models.*", *_MEMBERS)),
)
_MEMBER_NAMES = (
    *("subagent.default_model", "secondary_model.default_model"),
    *(f"{member}.escalate_to" for member in _MEMBERS),
)
_CREDENTIALS = (*PROVIDER_KEYS, "bearer_token_env_var", "custom_headers.*", "headers.*", "http_headers.*", "env.*")


class Reference(Struct, frozen=True):
    """One use of the name of a provider, a model or an agent."""

    place: KeyPath
    suffix: str = ""  # what follows a provider's name in `provider:model`
    is_key: bool = False  # A pool entry names its model by its own key.


Uses = dict[tuple[str, str], list[Reference]]  # by the section that would declare a name, and the name


def uses_of_names(view: Json, split: Callable[[str], tuple[str, str] | None]) -> Uses:
    """`split` parts a `provider:model`. The keys of pool entries come last, so a rename can move them last."""
    found: Uses = {}

    def add(place: KeyPath, name: str, *, is_key: bool = False) -> None:
        if section := next((each for each in ("models", "agents") if name in table_in(view, each)), None):
            found.setdefault((section, name), []).append(Reference(place, is_key=is_key))
        elif pair := split(name):
            found.setdefault(("providers", pair[0]), []).append(Reference(place, f":{pair[1]}", is_key))

    for place, name in matches(view, *_PROVIDER_NAMES, kind=str):
        found.setdefault(("providers", name), []).append(Reference(place))
    for place, name in matches(view, *_MODEL_NAMES, kind=str):
        add(place, name)
    for place, name in matches(view, *_MEMBER_NAMES, kind=str):
        if name not in table_in(view, SLOTS):
            add(place, name)
    for place, _ in matches(view, *ENTRIES):
        add(place, str(place[-1]), is_key=True)
    return found


def credentials_in(section: str, table: Json) -> Iterator[tuple[KeyPath, object]]:
    """The values that may be secret in the table of a provider, a model, a server or an agent."""
    for place, value in matches(table, *_CREDENTIALS):
        if value and not (section == "providers" and place[-1] in URL_VARIABLES):
            yield place, value


def key_places(provider: Json, *, with_registry: bool) -> dict[KeyPath, object]:
    """What gives a provider a key that the file holds, by its place in the provider's table."""
    in_env = (f"env.{key}" for key in dict(ENV_NAMES.values()))
    return dict(matches(provider, "api_key", *in_env, *["registry"] * with_registry))


def pool_layout(pool: Pool, view: Json) -> Json:
    """Where each setting of the pool in force is written, or would be. `own_slot` is a section that is a slot too."""
    places = {key: (pool.section, key) for key in ("default_model", "models", "providers")}
    for key in ("force", "follow_main", "rule"):
        places[key] = ("subagent" if key in table_in(view, "subagent") else pool.section, key)
    return places | {
        "slots": (SLOTS,),
        "own_slot": (pool.section,) if pool.is_secondary else None,
        "allow_lists": [(name, key) for name, key in ALLOW_LISTS if key in table_in(view, name)] or ALLOW_LISTS[:1],
    }
