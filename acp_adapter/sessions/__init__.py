"""Sessions, with their options and slash commands. Front ends use `Sessions`, `Session` and `Turn`."""
