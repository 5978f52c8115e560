"""The operations that the CLI and the MCP server share."""
