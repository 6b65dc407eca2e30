"""The built-in tools, and the code that runs a model's tool calls."""
