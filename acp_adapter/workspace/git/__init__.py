"""Snapshots, comparisons and merges of files, for worktrees and undo. The user's repository is only read."""
