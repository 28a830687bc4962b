"""MCP servers as sources of tools. The MCP SDK is imported only when a server is opened."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from talkpipe_agents.core.config_files import load_mapping
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.secrets import remember_secret
from talkpipe_agents.core.text import listing
from talkpipe_agents.tools.sources.base import ToolSource
from talkpipe_agents.tools.sources.mcp.credentials import named_credentials_in, shown
from talkpipe_agents.tools.sources.mcp.settings import (
    ServerSettings,
    fill_variables,
    is_switched_off,
    server_error,
)
from talkpipe_agents.tools.tool import Tool

_SHAPE = '{"mcpServers": {"NAME": {"command": "...", "args": [...]}}}'


def mcp_sources(given: Any) -> list[ToolSource]:
    """The enabled servers of a config: a mapping, JSON text or the path of a file."""
    config, folder = load_mapping(given, "mcp")
    if isinstance(section := config.get("mcp"), Mapping) and "servers" in section:
        config = dict(section)  # VS Code's settings.json
    sections = [key for key in ("mcpServers", "servers") if key in config]
    if len(sections) > 1:
        raise SetupError("mcp has both 'mcpServers' and 'servers'. Put all servers under one.")
    servers = config[sections[0]] if sections else config
    if not (isinstance(servers, Mapping) and servers) or not (
        sections or all(map(ServerSettings.resembles, servers.values()))
    ):
        raise SetupError(f"mcp names no servers (its keys: {listing(config)}). Write {_SHAPE}.")
    enabled = {name: entry for name, entry in servers.items() if not is_switched_off(name, entry)}
    if not enabled:
        raise SetupError("Every server in mcp is disabled. Enable one, or leave `mcp` out.")
    return [McpServer(name, settings, folder) for name, settings in enabled.items()]


class McpServer:
    """One entry of `mcpServers`. `expand` replaces the filling of `${VARIABLE}`, done at open."""

    def __init__(
        self,
        name: str,
        settings: Mapping[str, Any],
        folder: Path,
        expand: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.strip()):
            raise server_error(name, 'needs a name, such as "shop".')
        self.name = name
        self._settings = ServerSettings.read(name, settings)
        self._folder = Path(folder)
        self._expand = expand

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "kind": "mcp", **shown(self._settings)}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[list[Tool]]:
        settings = await asyncio.to_thread(self._prepare)
        from talkpipe_agents.tools.sources.mcp.session import Session

        session = Session(self.name, settings, self._folder)
        try:
            yield await session.open()
        finally:
            await session.close()

    def _prepare(self) -> ServerSettings:
        """The slow part: `expand` may read files, and the SDK takes a second to import."""
        written = self._settings.model_dump(exclude_defaults=True)
        if self._expand:
            filled = self._expand(written)
        else:
            filled = fill_variables(self.name, written, self._folder)
        settings = ServerSettings.read(self.name, filled, filled=True)
        for credential, name in named_credentials_in(settings):
            remember_secret(credential, name)
        importlib.import_module(f"{__name__}.session")
        return settings
