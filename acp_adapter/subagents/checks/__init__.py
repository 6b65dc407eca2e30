"""The `verify` command. A subagent has passed only if it passed on the files that the user ends up with."""
