"""The Agent and AgentSwarm tools, and all that runs, checks and isolates a subagent."""
