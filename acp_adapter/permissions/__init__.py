"""Whether a tool call may run: modes, rules, grants and guarded files."""
