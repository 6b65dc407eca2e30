"""The commands for a terminal, such as `run`, `check` and `setup`."""
