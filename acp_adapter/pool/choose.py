"""Which model a subagent runs on, and at what effort. The outcome is what was asked for, or a refusal."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.pool import PRIMARY, RESERVED, PoolMember
from acp_adapter.config.problems import listing
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.messages import Value
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings


class ModelRequest(Struct, frozen=True):
    """What a call, its profile and the session each ask for."""

    model: str | None = None
    provider: str | None = None
    effort: str | None = None
    profile_model: str | None = None
    profile_effort: str | None = None
    session_default: str | None = None


class ExternalAgent(Struct, frozen=True):
    """Another ACP agent in the pool, and how to launch it."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    model: str | None

    def __repr__(self) -> str:
        return f"ExternalAgent({self.name})"  # never its keys


class StoredSelection(Value, frozen=True, tag="Recorded"):
    """What a subagent ran on, with no key in it."""

    name: str
    target: str  # an alias, `provider:model`, or an [agents] name
    pair: str | None = None  # the `provider:model` behind the target; None for another agent
    effort: str | None = None


class ModelSelection(Struct, frozen=True):
    """The model or agent that a subagent runs on, under the name that it was chosen by."""

    name: str
    target: Binding | ExternalAgent
    escalate_to: str | None = None
    reason: str = ""  # why the learned route chose it

    @property
    def identity(self) -> tuple[str, str]:
        return identity_of(self.target)

    def stored(self) -> StoredSelection:
        if isinstance(self.target, ExternalAgent):
            return StoredSelection(self.name, self.target.name)
        return StoredSelection(self.name, self.target.name, _pair(self.target), self.target.effort)


def choose(settings: Settings, request: ModelRequest, caller: Binding) -> ModelSelection:
    effort = request.effort or request.profile_effort
    if effort and effort not in settings.known_efforts:
        raise Failure(f'thinking_effort "{effort}" is not a level. Use one of: {listing(settings.pool_efforts)}.')
    name = _chosen_name(settings, request, caller)
    if name not in settings.pool.members and name != PRIMARY:  # An allowed pair has no effort of its own.
        effort = effort or caller.effort
    return _select(settings, name, effort, caller)


def escalations(settings: Settings, selection: ModelSelection, caller: Binding) -> tuple[ModelSelection, ...]:
    """The fixed route of a checked task: this model, and then each that `escalate_to` names."""
    route = [selection]
    while name := route[-1].escalate_to:
        route.append(_select(settings, name, None, caller))
        check_allowed(settings, route[-1].target, caller)
    return tuple(route)


def recall(settings: Settings, stored: StoredSelection, caller: Binding) -> ModelSelection:
    """The same model and effort again, whatever the pool now says."""
    member = settings.pool.members.get(stored.name)
    if member is None or member.model != stored.target:
        member = PoolMember(name=stored.name, model=stored.target)
    try:
        selection = _run_on(settings, member, stored.effort)
        check_allowed(settings, selection.target, caller)
        if selection.stored().pair != stored.pair:
            raise Failure(f'"{stored.target}" now names another model')
        if isinstance(selection.target, Binding) and (name := _new_provider_name(settings, selection.target, caller)):
            raise Failure(f'the config now has that model at "{name}", and its old name would reach another host')
    except Failure as failure:
        model = stored.pair or stored.target
        raise Failure(f"This subagent ran on {model} and cannot resume: {failure}. Start a new one.") from None
    return selection


def check_allowed(settings: Settings, target: Binding | ExternalAgent, caller: Binding) -> None:
    """The caller's own model is exempt, and so is another agent, whose model we cannot see."""
    if settings.allowed and isinstance(target, Binding) and _pair(target) not in (_pair(caller), *settings.allowed):
        raise Failure(f"{_pair(target)} is not in allowed_models")


def identity_of(target: Binding | ExternalAgent) -> tuple[str, str]:
    """The model and effort under which results are recorded. No alias is in it, since an alias may be moved."""
    return (target.name, "") if isinstance(target, ExternalAgent) else (_pair(target), target.effort or "")


def pool_default(settings: Settings) -> str | None:
    """What a subagent runs on when nobody says. None if there is no pool and no allowed pair."""
    return settings.pool.default or (PRIMARY if settings.allowed else None)


def _new_provider_name(settings: Settings, binding: Binding, caller: Binding) -> str | None:
    """A provider that had a preset's name and was renamed leaves that name to the preset, which has its own host.

    No host is stored, so this goes by the signs: nothing uses the old name, and a declared provider has the model.
    """
    declared, old = settings.file.providers, binding.endpoint.provider
    in_use = [(caller.endpoint.provider, caller.model)]
    in_use += [(each.provider, each.model) for each in map(settings.registry.find, settings.named_models) if each]
    if old in declared or any(provider == old for provider, _ in in_use):
        return None
    return next((provider for provider, model in in_use if model == binding.model and provider in declared), None)


def _chosen_name(settings: Settings, request: ModelRequest, caller: Binding) -> str:
    """One of `settings.offered`."""
    if request.provider:
        return _on_provider(settings, request.provider, request.model, caller)
    preferred = None if settings.pool.force else request.profile_model or request.session_default
    name = request.model or preferred or settings.pool.default or PRIMARY
    name = PRIMARY if name in RESERVED else name
    if listed := _as_offered(settings, name, caller):
        return listed
    pairs = [pair for pair in settings.offered if pair in settings.allowed and settings.allowed[pair][1] == name]
    if (own := f"{caller.endpoint.provider}:{name}") in pairs:
        return own
    if len(pairs) > 1:
        raise Failure(f'More than one provider has "{name}". Use one of: {listing(pairs)}.')
    if not pairs:
        origin = " (the profile's)" if request.profile_model else " (this session's subagent_model)"
        raise _not_offered(settings, name, "" if request.model else origin)
    return pairs[0]


def _as_offered(settings: Settings, name: str, caller: Binding) -> str | None:
    """The caller's own pair is exempt from `allowed_models`, where it goes by the name of `primary`."""
    if name not in settings.offered and settings.allowed and name == _pair(caller):
        name = PRIMARY
    return name if name in settings.offered else None


def _on_provider(settings: Settings, provider: str, model: str | None, caller: Binding) -> str:
    pair = f"{provider}:{caller.model if not model or model in RESERVED else model}"
    if settings.allowed and (listed := _as_offered(settings, pair, caller)):
        return listed
    # Models often give both a listed name and its provider.
    if model and model in settings.offered and _provider_of(settings, model, caller) == provider:
        return model
    raise _not_offered(settings, pair)


def _provider_of(settings: Settings, name: str, caller: Binding) -> str | None:
    if name == PRIMARY:
        return caller.endpoint.provider
    model = settings.member(name).model
    return None if model in settings.file.agents else settings.registry.config(model).provider


def _not_offered(settings: Settings, name: str, origin: str = "") -> Failure:
    suggestion = did_you_mean(name, settings.offered) or "."
    return Failure(f'Model "{name}"{origin} is not available{suggestion} Use one of: {listing(settings.offered)}.')


def _select(settings: Settings, name: str, effort: str | None, caller: Binding) -> ModelSelection:
    if name not in RESERVED:
        member = settings.member(name)
        return _run_on(settings, member, effort or member.effort)
    binding = settings.bind(caller.id, effort) if effort else caller
    return ModelSelection(PRIMARY, _with_allowed_fallback(settings, binding))


def _run_on(settings: Settings, member: PoolMember, effort: str | None) -> ModelSelection:
    if agent := settings.file.agents.get(member.model):
        external = ExternalAgent(member.model, tuple(agent.command), agent.env, agent.model)
        return ModelSelection(member.name, external, member.escalate_to)
    binding = _with_allowed_fallback(settings, settings.bind_member(member, effort))
    return ModelSelection(member.name, binding, member.escalate_to)


def _with_allowed_fallback(settings: Settings, binding: Binding) -> Binding:
    """The main agent may fall back to any model; a subagent on the same model may not."""
    if not settings.allowed:
        return binding
    return replace(binding, fallback=tuple(each for each in binding.fallback if _pair(each) in settings.allowed))


def _pair(binding: Binding) -> str:
    return f"{binding.endpoint.provider}:{binding.model}"
