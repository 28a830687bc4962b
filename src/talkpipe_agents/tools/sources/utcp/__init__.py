"""The manuals of a UTCP client config, and OpenAPI documents, as sources of tools."""

from talkpipe_agents.tools.sources.utcp.config import utcp_sources

__all__ = ["utcp_sources"]
