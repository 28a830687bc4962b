"""Tools that live elsewhere: MCP servers, and the APIs of a UTCP config."""
