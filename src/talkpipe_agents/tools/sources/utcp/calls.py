"""A manual's operations as tools."""

import asyncio
from types import SimpleNamespace
from typing import Any

from talkpipe_agents.core.config_files import read_text
from talkpipe_agents.core.errors import SetupError, ToolError, ToolUnavailable
from talkpipe_agents.core.text import describe, one_line, without_credentials
from talkpipe_agents.tools.checks import schema_checker
from talkpipe_agents.tools.schemas import closed
from talkpipe_agents.tools.sources.base import model_names
from talkpipe_agents.tools.sources.utcp.catalogue import Catalogue, Entry
from talkpipe_agents.tools.sources.utcp.commands import refuse_options, run_commands
from talkpipe_agents.tools.sources.utcp.config import Manual
from talkpipe_agents.tools.sources.utcp.operations import READ_METHODS, HttpOperation
from talkpipe_agents.tools.sources.utcp.results import MOST_RESULT_BYTES, result_of, text_of
from talkpipe_agents.tools.sources.utcp.transport import Response, Transport
from talkpipe_agents.tools.tool import Arguments, NoReply, Tool, ToolScope

# Decoding a reply of this size takes less time than a hop to a thread.
_MOST_BYTES_ON_THE_LOOP = 2**14


class Calls:
    def __init__(
        self, manual: Manual, catalogue: Catalogue, transport: Transport, post_processors: list[Any]
    ) -> None:
        self._manual = manual
        self._catalogue = catalogue
        self._transport = transport
        self._post_processors = post_processors
        self._advice_given: set[str] = set()

    def tools(self) -> list[Tool]:
        entries = self._catalogue.entries
        names = model_names(self._manual.name, entries)
        return [self._tool(name, names[name], entry) for name, entry in entries.items()]

    def _tool(self, name: str, model_name: str, entry: Entry) -> Tool:
        async def run(arguments: Arguments, scope: ToolScope) -> str:
            if isinstance(entry.target, HttpOperation):
                return await self._request(name, entry.target, arguments)
            text, is_whole = await self._local_call(entry, arguments)
            return await asyncio.to_thread(self._processed, name, text, is_whole)

        check_all = schema_checker(closed(entry.schema))
        optional = entry.schema.get("properties", {}).keys() - {*entry.schema.get("required", ())}

        def check(arguments: Arguments) -> Arguments:
            # A parameter has no null; models send one for those that they mean to leave out.
            unset = {key for key in optional.intersection(arguments) if arguments[key] is None}
            return dict(check_all({k: v for k, v in arguments.items() if k not in unset}))

        return Tool(
            model_name,
            entry.description,
            entry.schema,
            check,
            run,
            read_only=isinstance(entry.target, HttpOperation)
            and entry.target.method in READ_METHODS,
            alias=f"{self._manual.name}.{name}",
        )

    async def _request(self, name: str, operation: HttpOperation, arguments: Arguments) -> str:
        response = await self._transport.send(operation.request(arguments))
        if response.status in (401, 403) and (advice := operation.missing_credentials):
            if advice not in self._advice_given:
                self._advice_given.add(advice)
                self._catalogue.warn(name, f"was refused for want of credentials. {advice}")
            raise ToolUnavailable(f"HTTP {response.status}: no credentials are set. {advice}")
        if len(response.data) <= _MOST_BYTES_ON_THE_LOOP:
            return self._reply_text(name, response)
        return await asyncio.to_thread(self._reply_text, name, response)

    def _reply_text(self, name: str, response: Response) -> str:
        if response.status in (401, 429):
            raise ToolUnavailable(response.failure())
        if response.status >= 300:
            raise (ToolError if 400 <= response.status < 500 else NoReply)(response.failure())
        if not response.data:
            where = response.location and f" Location: {without_credentials(response.location)}"
            return f"HTTP {response.status}, with no content.{where or ''}"
        if (text := response.text()) is None:
            size = f"{'' if response.is_whole else 'over '}{len(response.data)} bytes"
            return f"Binary data ({one_line(response.content_type, 80)}, {size}), not shown."
        return self._processed(name, text, response.is_whole)

    async def _local_call(self, entry: Entry, arguments: Arguments) -> tuple[str, bool]:
        template, folder = entry.target, self._manual.folder
        if template.call_template_type == "text":
            return template.content, True
        if template.call_template_type == "file":
            try:
                return await asyncio.to_thread(read_text, folder / template.file_path, "text"), True
            except SetupError as error:
                raise ToolUnavailable(str(error)) from None
        properties = entry.schema["properties"]
        refuse_options(
            template, {k: v for k, v in arguments.items() if "enum" not in properties.get(k, ())}
        )
        defaults = {name: part.get("default") for name, part in properties.items()}
        return await run_commands(template, defaults | arguments, folder, MOST_RESULT_BYTES)

    def _processed(self, name: str, text: str, is_whole: bool) -> str:
        if self._post_processors and not is_whole:
            raise NoReply("The result is too large for post_processing to filter. Ask for less.")
        result = result_of(text, is_whole)
        # UTCP's post-processors choose what they apply to by these two names.
        tool = SimpleNamespace(name=f"{self._manual.namespace}.{name}")
        template = SimpleNamespace(name=self._manual.namespace)
        for processor in self._post_processors:
            try:
                result = processor.post_process(None, tool, template, result)
            except Exception as error:  # the call itself has been made
                raise NoReply(f"post_processing failed: {one_line(describe(error))}") from None
        return text_of(result)
