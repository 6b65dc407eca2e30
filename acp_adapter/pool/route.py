"""Applies `route = "learned"`: which calls it covers, which models may be on their ladder, and the reason for each."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from acp_adapter.config.pool import PRIMARY
from acp_adapter.errors import Failure
from acp_adapter.messages import Usage
from acp_adapter.pool.choose import ModelRequest, ModelSelection, choose, escalations
from acp_adapter.pool.ladder import Candidate, Rung, TrackRecord, choose_ladder, main_needs_measuring
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings

# Prices are compared on one step of a coding agent, which mostly reads.
_TYPICAL_STEP = Usage(input=4_000, cached_input=20_000, output=500)


def learns(settings: Settings, session_default: str | None) -> bool:
    """Whether the learned route is on, and has a choice to make."""
    return settings.file.subagent.route == "learned" and len(settings.offered) > 1 and not session_default


def is_routed(settings: Settings, request: ModelRequest) -> bool:
    """Whether the learned route picks the models for a checked task with this request."""
    named = request.model or request.provider or request.profile_model
    return learns(settings, request.session_default) and not named


def learned_route(
    settings: Settings,
    request: ModelRequest,
    caller: Binding,
    record: TrackRecord,
    seed: str,
    is_unreachable: Callable[[Binding], bool] = lambda _: False,
) -> tuple[ModelSelection, ...]:
    """The models that get the task in turn, each with its reason."""
    priced = _priced_models(settings, request, caller)
    main = _baseline(settings, priced)
    if main is None:
        return _without_prices(settings, request, caller)
    last = priced.pop(main)
    if main_needs_measuring(record, priced, main):
        return (replace(last, reason="to measure its cost, which the others are compared with"),)
    down = {
        candidate: each.target.name
        for candidate, each in priced.items()
        if isinstance(each.target, Binding) and is_unreachable(each.target)
    }
    rungs = choose_ladder(record, [candidate for candidate in priced if candidate not in down], main, seed)
    why_last = "the last resort" if rungs else "no other model is expected to pay"
    route = [
        *(replace(priced[rung.candidate], reason=_reason(rung, last)) for rung in rungs),
        replace(last, reason=why_last),
    ]
    if down:
        route[0] = replace(route[0], reason=f"{route[0].reason} (left out after an error: {', '.join(down.values())})")
    return tuple(route)


def lacks_prices(settings: Settings, caller: Binding) -> bool:
    """Whether the learned route is on, but has no two prices to compare."""
    return learns(settings, None) and not _baseline(settings, _priced_models(settings, ModelRequest(), caller))


def _baseline(settings: Settings, priced: Mapping[Candidate, ModelSelection]) -> Candidate | None:
    """The main model, if it costs something and another has a price to compare with that."""
    if PRIMARY in settings.offered:
        main = next((candidate for candidate, each in priced.items() if each.name == PRIMARY), None)
    else:  # The dearest model of the pool stands in for it.
        main = max(priced, key=lambda candidate: candidate.price, default=None)
    return main if main and main.price and len(priced) > 1 else None


def _priced_models(settings: Settings, request: ModelRequest, caller: Binding) -> dict[Candidate, ModelSelection]:
    """Other agents and unpriced models are left out, as nothing says what a try would cost.

    Where two names mean one model at one effort, the later is kept, and `primary` comes last.
    """
    priced = {}
    for name in settings.offered:
        with suppress(Failure):  # An allowed pair may have no key.
            selection = choose(settings, replace(request, model=name), caller)
            if isinstance(target := selection.target, Binding) and target.price:
                priced[Candidate(*selection.identity, target.price.cost(_TYPICAL_STEP))] = selection
    return priced


def _without_prices(settings: Settings, request: ModelRequest, caller: Binding) -> tuple[ModelSelection, ...]:
    """With no costs to compare, the task takes the fixed route, and then goes to the main model."""
    first, *later = escalations(settings, choose(settings, request, caller), caller)
    route = [replace(first, reason="the default, as no two prices can be compared")]
    route += [replace(each, reason="named by escalate_to") for each in later]
    if PRIMARY in settings.offered:
        main = choose(settings, replace(request, model=PRIMARY), caller)
        if all(each.identity != main.identity for each in route):
            route.append(replace(main, reason="the last resort"))
    return tuple(route)


def _reason(rung: Rung, last: ModelSelection) -> str:
    cost = f"{rung.cost_share:.0%} of the cost on {last.target.name}"
    if rung.evidence.tries < 0.5:
        return f"untried, and priced at {cost}"
    figures = f"passed {rung.evidence.passes:.0f} of {rung.evidence.tries:.0f} at {cost}"
    return f"too little known to rule out: {figures}" if rung.exploring else figures
