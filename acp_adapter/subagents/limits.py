"""`allowed_models` as it is now, which may be tighter than when a subagent was spawned."""

from contextlib import suppress

from acp_adapter.errors import Failure
from acp_adapter.pool.choose import ExternalAgent, check_allowed
from acp_adapter.providers.binding import Binding
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.specs import SubagentSpec


def permit(context: DelegationContext, spec: SubagentSpec, target: Binding | ExternalAgent) -> None:
    """Raises if the list now leaves `target` out. Reading it also takes up the rules and caps that were saved."""
    with suppress(Failure):
        context.settings()
    # A list that leaves out a model of the pool makes the config invalid, and holds all the same.
    check_allowed(context.source.as_meant or spec.settings, target, spec.caller)
