"""The members of the pool of subagent models, and the names that are reserved for it."""

from msgspec import Struct

from acp_adapter.config.schema import Tuning
from acp_adapter.config.tables import KeyPath
from acp_adapter.jsontext import Json

PRIMARY = "primary"
RESERVED = (PRIMARY, "inherit")
_DERIVED_PREFIX = "__sm__"


class PoolMember(Struct, frozen=True, kw_only=True):
    """A name that the main agent can choose for a subagent."""

    name: str
    model: str  # an alias, `provider:model`, or an [agents] name
    place: KeyPath = ()  # where the config declares the member
    model_place: KeyPath = ()  # where it names the member's model
    is_slot: bool = False
    hint: str = ""
    recommended_for: tuple[str, ...] = ()
    effort: str | None = None
    fallback: tuple[str, ...] | None = None  # None leaves the model's own list
    escalate_to: str | None = None
    patch: Json = {}  # tuning fields, for this slot alone

    @classmethod
    def plain(cls, model: str) -> "PoolMember":
        """A model that is used under its own name, with none of a member's settings."""
        return cls(name=model, model=model)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.model})" if self.is_slot else self.name

    @property
    def id(self) -> str:
        return _DERIVED_PREFIX + self.name if self.patch else self.model


def is_derived(name: str) -> bool:
    """Whether this is the internal id of a slot that tunes its model."""
    return name.startswith(_DERIVED_PREFIX) or name == "__secondary__"


def tuning_of(table: Tuning | None) -> Json:
    """The tuning fields that this table sets."""
    return {key: getattr(table, key) for key in table.model_fields_set if key in Tuning.model_fields} if table else {}
