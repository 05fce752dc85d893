"""`runner mcp`: `delegate` and the read-only commands, as the tools of an MCP server."""
