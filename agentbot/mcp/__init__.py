"""MCP servers as tools, and their tasks as jobs."""
