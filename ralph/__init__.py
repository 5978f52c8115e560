"""Ralph works through a PRD with a coding agent. Its interface is the CLI, the MCP tools and the job folder."""
