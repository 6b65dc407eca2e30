"""Runs commands in the system's sandbox: one policy, rendered for bubblewrap on Linux and sandbox-exec on macOS."""
