"""The operations that the CLI and the MCP server share."""

from ..system.install import command, mcp_advice

__all__ = ["command", "mcp_advice"]
