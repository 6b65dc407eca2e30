"""MCP servers, offered to the model as tools."""
