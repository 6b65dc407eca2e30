"""Isolation: a subagent works in a copy of the repository, and its change is applied when it has succeeded."""
