"""A subagent's time limit, which stands still while it waits for the user."""

import anyio

from acp_adapter.subagents.member import Member


def counted_time(member: Member) -> float:
    """The time as the subagent's limit counts it."""
    return anyio.current_time() - member.monitor.waited - member.account.budget.paused_seconds


async def cancel_at_limit(member: Member, limit: float, scope: anyio.CancelScope) -> None:
    """A cancelled task stays in memory for a while, so this one does not hold the run and its history."""
    deadline = counted_time(member) + limit
    while (left := deadline - counted_time(member)) > 0:  # noqa: ASYNC110 - the deadline moves while the user is asked
        await anyio.sleep(max(left, 0.05))
    scope.cancel()
