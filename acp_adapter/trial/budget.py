"""Keeps a trial within its `--budget`, by sending only requests that cannot cost more than is left."""

import anyio
from msgspec.structs import replace

from acp_adapter.config.schema import BudgetSection
from acp_adapter.costs.budget import LONGEST_ANSWER, OverBudget, TurnBudget
from acp_adapter.costs.ledger import Ledger, Tally
from acp_adapter.host import Host
from acp_adapter.providers.binding import DEFAULT_OUTPUT, Binding

_PROMPT_MARGIN = 1.5  # A prompt's size is an estimate until the provider has counted it.
_SHORTEST_ANSWER = 2000  # In tokens. A request with less room would often be paid for and cut off.


class HardBudget(TurnBudget):
    """Lowers each request's output limit to what the rest of the budget pays for. Requests must go one at a time."""

    def __init__(self, ledger: Ledger, caps: BudgetSection, host: Host, usd: float) -> None:
        caps = caps.model_copy(update={"session_usd": usd, "turn_usd": None})
        super().__init__(ledger, lambda: caps, host, anyio.Lock())
        self._usd = usd
        self._stopped = False
        self._lowered = False  # The latest request's limit was set by the budget.

    @property
    def used_up(self) -> bool:
        return self._stopped or self._left <= 0

    def allows(self, subagent: Tally | None, binding: Binding | None) -> bool:
        """A session's refusals would point to the config, where a trial's cap is not."""
        if self.used_up:
            raise self._stop()
        if binding and binding.name in self.unmetered:
            raise OverBudget(f"{binding.name} answered with no token counts, so --budget cannot be kept.")
        return super().allows(subagent, binding)

    def fit(self, binding: Binding, tokens: int) -> Binding:
        left, prompt = self._left, round(tokens * _PROMPT_MARGIN)
        # An earlier charge may show that the provider bills more than the price says.
        if _cost(binding, prompt, _SHORTEST_ANSWER) > left or round(self._dearest.get(binding.name, 0), 9) > left:
            raise self._stop()
        self._lowered = False
        if _cost(binding, prompt, binding.max_output or min(binding.window, LONGEST_ANSWER)) <= left:
            return binding
        for_prompt = _cost(binding, prompt, 0)
        affordable = int((left - for_prompt) / (_cost(binding, prompt, 1) - for_prompt))
        usual = binding.max_output or min(binding.window // 4, DEFAULT_OUTPUT)
        self._lowered = affordable < usual
        return replace(binding, max_output=min(affordable, usual))

    def answer_was_cut(self) -> None:
        if self._lowered:  # The model is not to blame.
            raise self._stop()

    @property
    def _left(self) -> float:
        return round(self._usd - self.ledger.tally.spent, 9)

    def _stop(self) -> OverBudget:
        self._stopped = True
        return OverBudget("The rest of the trial's --budget does not pay for a whole answer.")


def _cost(binding: Binding, prompt: int, output: int) -> float:
    return binding.price.uncached_cost(prompt, output) if binding.price else 0.0
