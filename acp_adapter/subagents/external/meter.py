"""What the other agent says that it has spent."""

from acp_adapter.costs.ledger import Account
from acp_adapter.messages import Usage
from protocol_schemas import from_agents as acp


class Meter:
    def __init__(self, name: str, account: Account) -> None:
        self.total = 0.0  # of its whole session, which is how ACP reports cost
        self.unchecked = False  # something was charged since the budget was last checked
        self._name = name
        self._account = account
        self._reported = False

    @property
    def cost(self) -> float | None:
        return self._account.cost if self._reported else None

    def report(self, total: float) -> None:
        if total < self.total and not self._reported:  # it counts from its launch, and not from the session's start
            self.total = 0.0
        self._reported = True
        if total > self.total:
            self._account.charge(self._name, Usage(), total - self.total)
            self.total, self.unchecked = total, True

    def finish(self, tokens: acp.Tokens | None) -> None:
        """With no report its cost is unknown, which is not zero."""
        if tokens or not self._reported:
            used = tokens or acp.Tokens()
            usage = Usage(used.input_tokens, used.cached_read_tokens, used.cached_write_tokens, used.output_tokens)
            self._account.charge(self._name, usage, 0.0 if self._reported else None)
