"""The operations that the CLI and the MCP server share."""

from ..system.host import disk, programs
from ..system.install import command, mcp_advice

__all__ = ["command", "disk", "mcp_advice", "programs"]
