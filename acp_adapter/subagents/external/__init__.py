"""Another ACP agent as a subagent. Here we are the client."""
