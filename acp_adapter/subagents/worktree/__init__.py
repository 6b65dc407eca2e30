"""Isolation: a subagent works in a copy of the repository, and its change is applied when it has succeeded."""

from acp_adapter.subagents.worktree.applying import Applied
from acp_adapter.subagents.worktree.worktree import Worktree

__all__ = ["Applied", "Worktree"]
