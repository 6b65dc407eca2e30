"""`allowed_models` as it is now, which may be tighter than when a subagent was spawned."""

from collections.abc import Callable
from contextlib import suppress

from acp_adapter.costs.ledger import Account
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


class LimitedAccount(Account):
    """An account has the last word before each request, after any wait at the provider and any fail-over."""

    def __init__(self, parent: Account, permit: Callable[[Binding], None]) -> None:
        super().__init__(parent._turn, parent)
        self._permit = permit

    def may_spend(self, binding: Binding | None = None) -> bool:
        if binding:
            self._permit(binding)
        return super().may_spend(binding)
