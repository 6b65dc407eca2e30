"""Checks a running subagent's model against `allowed_models`, which may have changed since it was spawned."""

from contextlib import suppress

from acp_adapter.errors import Failure
from acp_adapter.pool.choose import ExternalAgent, check_allowed
from acp_adapter.providers.binding import Binding
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.specs import SubagentSpec


def permit(context: DelegationContext, spec: SubagentSpec, target: Binding | ExternalAgent) -> None:
    """Raise if the list now leaves `target` out. This rereads the config, so newly saved rules and caps apply too."""
    with suppress(Failure):
        context.settings()
    # A list that leaves out a model of the pool makes the config invalid, but the user still means it.
    check_allowed(context.source.as_meant or spec.settings, target, spec.caller)
