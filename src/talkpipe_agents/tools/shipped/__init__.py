"""The tools that come with the library. Each module is imported when a script first asks for it."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from talkpipe_agents.tools.tool import Tool

GROUPS: dict[str, tuple[str, ...]] = {
    "files": ("read_file", "list_files", "search_files"),
    "web": ("fetch_url",),
    "notepad": (
        "save_note",
        "read_notes",
        "update_note",
        "delete_note",
        "clear_notes",
        "summarize_notes",
    ),
}

_MODULE_OF = {
    "calculator": "calculator",
    "think": "think",
    "ask_user": "ask",
    "current_time": "dates",
    "days_between": "dates",
    "regex_extract": "patterns",
    "read_file": "files",
    "list_files": "search",
    "search_files": "search",
    "write_file": "files",
    "fetch_url": "web",
    **dict.fromkeys(GROUPS["notepad"], "notepad"),
}

SHIPPED_NAMES: tuple[str, ...] = tuple(_MODULE_OF)


@cache
def shipped_tool(name: str) -> "Tool":
    from talkpipe_agents.tools.functions import function_tool

    return function_tool(
        getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name),
        read_only=name != "write_file",
        waits_for_person=name == "ask_user",
        in_memory=name in GROUPS["notepad"],
    )
