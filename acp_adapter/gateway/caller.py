"""The agent that a model call is made for."""

from collections.abc import Callable

from acp_adapter.costs.account import Account
from acp_adapter.providers.binding import Binding


class Caller:
    """One agent, for one turn or one attempt at a task."""

    def __init__(self, account: Account, permit: Callable[[Binding], None] | None = None) -> None:
        """`permit` raises if the agent may not use a model. It is asked before each request, after every wait."""
        self.account = account
        self.is_main = not account.delegated  # The user waits for the main agent, so its requests go first.
        self.notices_given: set[str] = set()
        self._permit = permit

    def may_send(self, binding: Binding) -> bool:
        """False if it must first wait for the budget. Raises if it may not send at all."""
        if self._permit:
            self._permit(binding)
        return self.account.may_spend(binding)
