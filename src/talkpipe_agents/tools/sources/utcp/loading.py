"""Opening a manual: fetch its document, convert it, and keep its connections for the run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from yarl import URL

from talkpipe_agents.core.config_files import read_text
from talkpipe_agents.core.errors import AgentError, SetupError
from talkpipe_agents.core.text import describe, one_line, without_credentials
from talkpipe_agents.tools.sources.base import refuse_misspelt
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.sources.utcp.calls import Calls
from talkpipe_agents.tools.sources.utcp.catalogue import Catalogue
from talkpipe_agents.tools.sources.utcp.commands import run_commands
from talkpipe_agents.tools.sources.utcp.config import Manual
from talkpipe_agents.tools.sources.utcp.documents import is_openapi, parse_document, parse_printed
from talkpipe_agents.tools.sources.utcp.manuals import (
    add_listed_tools,
    check_allowed,
    http_operation,
)
from talkpipe_agents.tools.sources.utcp.openapi import OpenApi
from talkpipe_agents.tools.sources.utcp.operations import HttpOperation, origin_of, same_origin
from talkpipe_agents.tools.sources.utcp.results import MOST_MANUAL_BYTES
from talkpipe_agents.tools.sources.utcp.transport import Transport
from talkpipe_agents.tools.sources.utcp.variables import Variables
from talkpipe_agents.tools.tool import Tool

MOST_LOADING_SECONDS = 30


@asynccontextmanager
async def opened(manual: Manual) -> AsyncIterator[list[Tool]]:
    transport = Transport()
    try:
        try:
            loader = await asyncio.to_thread(_Loader, manual, transport)
            async with asyncio.timeout(MOST_LOADING_SECONDS):
                text, address = await loader.fetch()
            tools = await asyncio.to_thread(loader.tools, text, address)
        except Exception as error:
            name = one_line(manual.name, 80)
            raise SetupError(f"Cannot load UTCP manual '{name}'. {_reason(error)}") from None
        yield tools
    finally:
        await transport.close()


class _Loader:
    def __init__(self, manual: Manual, transport: Transport) -> None:
        self._manual = manual
        self._transport = transport
        self._variables = Variables(manual.namespace, manual.client_config, manual.folder)
        # A document's prose is no place for variables; its URLs and templates are filled later.
        settings = self._variables.fill({**manual.template, "content": ""})
        self._base_url = settings.get("base_url")
        self._template = official.call_template(settings)
        known = [*type(self._template).model_fields, "base_url", "description"]
        for key in [key for key in manual.template if key not in known]:
            refuse_misspelt(key, known, f"The template '{one_line(manual.name, 80)}'")

    async def fetch(self) -> tuple[str, URL | None]:
        """The manual's text, and its address if a server sent it."""
        manual, template = self._manual, self._template
        if manual.kind == "text":
            return manual.template["content"], None
        if manual.kind == "file":
            path = manual.folder / template.file_path
            return await asyncio.to_thread(read_text, path, "the manual"), None
        if manual.kind == "cli":
            return (await run_commands(template, {}, manual.folder, MOST_MANUAL_BYTES))[0], None
        request = http_operation(template, None).request({})
        response = await self._transport.send(request, MOST_MANUAL_BYTES)
        shown = without_credentials(template.url)
        if response.status >= 300:
            raise SetupError(f"Check its 'url' and 'auth': {shown} answered {response.failure()}")
        if not response.is_whole or (text := await asyncio.to_thread(response.text)) is None:
            raise SetupError(f"{shown} is not text of at most 32 MB. Check its 'url'.")
        return text, response.url

    def tools(self, text: str, address: URL | None) -> list[Tool]:
        manual, variables = self._manual, self._variables
        document = parse_printed(text) if manual.kind == "cli" else parse_document(text)
        catalogue = Catalogue(manual.name)
        if is_openapi(document):
            check_allowed("http", manual, default="http")
            auth_tools = getattr(self._template, "auth_tools", None)
            OpenApi(document, address, self._base_url, auth_tools, variables).add_to(catalogue)
        else:
            add_listed_tools(catalogue, document, manual, address, variables)
        if not catalogue.entries:
            reason = (
                catalogue.left_out[0] if catalogue.left_out else "Point it at another document."
            )
            raise SetupError(f"It gives no tools. {reason}")
        if manual.kind == "http":
            self._share_credentials([entry.target for entry in catalogue.entries.values()])
        return Calls(manual, catalogue, self._transport, variables.config.post_processing).tools()

    def _share_credentials(self, targets: list[Any]) -> None:
        """The manual's own headers and `auth` also serve its tools, on the same server only."""
        own = http_operation(self._template, None)
        own.headers.pop("Accept", None)
        server = URL(origin_of(own.url))
        for target in targets:
            if isinstance(target, HttpOperation) and same_origin(
                URL(origin_of(target.url)), server
            ):
                target.headers = own.headers | target.headers
                if own.auth and not target.auth:
                    target.auth, target.missing_credentials = own.auth, ""


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"It did not arrive within {MOST_LOADING_SECONDS} s. Check its server or command."
    if isinstance(error, AgentError):
        return one_line(str(error), 1000)
    return f"It is malformed ({one_line(describe(error))}). Correct the template or the document."
