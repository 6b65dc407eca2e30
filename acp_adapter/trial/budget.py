"""Keeps a trial within its `--budget`, by sending only requests that cannot cost more than is left."""

import anyio
from msgspec.structs import replace

from acp_adapter.config.schema import BudgetSection
from acp_adapter.costs.budget import LONGEST_ANSWER, OverBudget, TurnBudget
from acp_adapter.costs.ledger import Ledger, Tally
from acp_adapter.costs.report import format_cost
from acp_adapter.events import Notice
from acp_adapter.host import Host
from acp_adapter.messages import Prompt, Usage
from acp_adapter.pool.choose import identity_of
from acp_adapter.providers.binding import DEFAULT_OUTPUT, Binding
from acp_adapter.providers.errors import ProviderError
from acp_adapter.trial.prompt_size import PromptSize

_SHORTEST_ANSWER = 2000  # In tokens. A request with less room would often be paid for and cut off.


class HardBudget(TurnBudget):
    """Lowers each request's output limit to what the rest of the budget pays for. Requests must go one at a time."""

    def __init__(self, ledger: Ledger, caps: BudgetSection, host: Host, usd: float) -> None:
        caps = caps.model_copy(update={"session_usd": usd, "turn_usd": None})
        super().__init__(ledger, lambda: caps, host, anyio.Lock())
        self.unreported: set[str] = set()  # models for which some of the budget was set aside
        self._usd = usd
        self._size = PromptSize()
        self._set_aside = 0.0  # what unreported requests may have cost, beyond what was charged for them
        self._left_at_worst = usd  # if the latest request costs all that it can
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

    def fit(self, binding: Binding, prompt: Prompt) -> Binding:
        tokens = self._size.at_most(binding.author, prompt)
        binding = self._within_budget(binding, tokens)
        self._left_at_worst = self._left - self.estimate_request(binding, tokens).most
        return binding

    def settle(self, binding: Binding, prompt: Prompt, outcome: Usage | ProviderError | None) -> None:
        """Hidden reasoning is billed too, so the bytes that arrived say nothing of an unreported request's cost."""
        if isinstance(outcome, Usage):
            self._size.note_count(binding.author, prompt, outcome.sent)
        elif not (outcome and _was_turned_away(outcome)) and (rest := round(self._left - self._left_at_worst, 9)) > 0:
            self._set_aside += rest
            self.unreported.add(identity_of(binding)[0])
            text = f"{binding.name} did not report a request's cost, so {format_cost(rest)} of --budget is set aside."
            self._host.emit(Notice(text))

    def _within_budget(self, binding: Binding, prompt: int) -> Binding:
        left = self._left
        # An earlier charge may show that the provider bills more than the price says.
        if _cost(binding, prompt, _SHORTEST_ANSWER) > left or round(self._dearest.get(binding.name, 0), 9) > left:
            raise self._stop()
        self._lowered = False
        longest = min(binding.window, LONGEST_ANSWER)
        if _cost(binding, prompt, binding.max_output or longest) <= left:
            return replace(binding, needs_output_limit=_cost(binding, prompt, longest) > left)
        for_prompt = _cost(binding, prompt, 0)
        affordable = int((left - for_prompt) / (_cost(binding, prompt, 1) - for_prompt))
        usual = binding.max_output or min(binding.window // 4, DEFAULT_OUTPUT)
        self._lowered = affordable < usual
        return replace(binding, max_output=min(affordable, usual), needs_output_limit=True)

    def answer_was_cut(self) -> None:
        if self._lowered:  # The model is not to blame.
            raise self._stop()

    @property
    def _left(self) -> float:
        return round(self._usd - self.ledger.tally.spent - self._set_aside, 9)

    def _stop(self) -> OverBudget:
        self._stopped = True
        return OverBudget("The rest of the trial's --budget does not pay for a whole answer.")


def _was_turned_away(error: ProviderError) -> bool:
    """After any other outage, such as a stall or a proxy's timeout, the model may have worked on unseen."""
    if error.kind not in ("outage", "stale_connection"):
        return True
    return error.overloaded or error.status in (500, 503) or "not connect to" in str(error)


def _cost(binding: Binding, prompt: int, output: int) -> float:
    return binding.price.uncached_cost(prompt, output) if binding.price else 0.0
