"""The operations that the CLI and the MCP server share."""

from ..system.host import machine
from ..system.install import command, mcp_advice

__all__ = ["command", "machine", "mcp_advice"]
