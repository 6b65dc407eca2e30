"""Which model a subagent runs on, and how the main agent is told of the choice. Nothing here does I/O."""
