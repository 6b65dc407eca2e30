"""The pool as the main agent reads it."""

from acp_adapter.config.pool import PRIMARY, PoolMember
from acp_adapter.jsontext import Json
from acp_adapter.pool.choose import pool_default
from acp_adapter.settings.settings import Settings

_PRIMARY_HINT = (
    "the main model you are running on, bound with your current thinking level; "
    "use it for hard, quality-sensitive subagent tasks"
)


def model_list(settings: Settings, caller_name: str, session_default: str | None = None) -> str:
    """The end of both delegation tools' descriptions. Empty when there is nothing to choose."""
    if len(settings.offered) < 2:
        return ""
    default = session_default if session_default in settings.offered else pool_default(settings)
    in_file_order = dict.fromkeys([*settings.pool.members, *settings.offered])
    names = sorted(in_file_order, key=lambda name: name != default or name == PRIMARY)
    lines = [_line(settings, name, name == default, caller_name) for name in names]
    return "\n".join(filter(None, [settings.pool.rule, "Available models (pass via model):", *lines]))


def pool_summary(settings: Settings, caller_name: str, session_default: str | None = None) -> str:
    """The pool for a person, who also wants to know what runs when there is no choice."""
    if listed := model_list(settings, caller_name, session_default):
        return listed
    if settings.pool.default:
        return f"Every subagent runs on:\n{_line(settings, settings.pool.default, True, caller_name)}"
    return f"There is no pool: subagents run on the main model ({caller_name})."


def model_parameters(settings: Settings) -> Json:
    """The delegation tools' JSON Schema properties that depend on the config."""
    properties = {}
    if len(settings.offered) > 1:
        properties["model"] = _enum(list(settings.offered), "From the list; omit for the default")
        if providers := [provider for provider, _ in settings.allowed.values()]:
            properties["provider"] = _enum(list(dict.fromkeys(providers)), "Alone, keeps your model's name")
    properties["thinking_effort"] = _enum(list(settings.pool_efforts), "Omit for the default")
    return properties


def _enum(values: list[str], description: str) -> Json:
    return {"type": "string", "enum": values, "description": description}


def _line(settings: Settings, name: str, is_default: bool, caller_name: str) -> str:
    marks = " [default]" if is_default else ""
    if name == PRIMARY:
        return f"- {PRIMARY} ({caller_name}){marks}: {_PRIMARY_HINT}"
    member = settings.member(name)
    marks += " [main model]" if member.model == caller_name else ""
    marks += " [unavailable]" if settings.collides(member) else ""
    hint = _hint(member)
    return f"- {member.label}{marks}: {hint}" if hint else f"- {member.label}{marks}"


def _hint(member: PoolMember) -> str:
    uses = f" (recommended for: {', '.join(member.recommended_for)})" if member.recommended_for else ""
    return (member.hint + uses).strip()
