"""The MCP server. Its tools are written on the SDK, and serve stdio and HTTP alike."""
