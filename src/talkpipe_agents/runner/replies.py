"""Tells an answer from what only looks like one."""

import re
from collections.abc import Callable, Mapping

from talkpipe_agents.tools.schemas import parse_json
from talkpipe_agents.tools.tool import Tool

_OPEN, _CLOSE = "<think>", "</think>"
_BLOCK = re.compile(rf"\s*{_OPEN}(.*?)(?:{_CLOSE}|\Z)", re.S)
_QUOTED_OR_TAG = re.compile(
    r"""```.*?```|`[^`\n]*`|(?<![\w\\])"(?:[^"\\\n]|\\.)*"|(?<!\w)'[^'\n]*'(?!\w)"""
    r"|\u201c[^\u201c\u201d\n]*\u201d|\u2018[^\u2018\u2019\n]*\u2019|(?P<tag></?think>)",
    re.S,
)
_NAME = r"(?:functions\.)?([\w.-]{1,80})"
_ARGUMENTS_KEY = re.compile(
    r"""["'](?:arguments|parameters|args|input|(?:action|tool)_input)["']\s*:"""
)
_NAME_KEY = re.compile(
    rf"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']{_NAME}["']"""
)
_MARKER = r"(?:<\|?(?:tool_calls?|function_calls?|python_tag)\|?>|\[TOOL_CALLS\])"
_MARKUP = re.compile(
    rf"""(?:<function=|<(?:invoke|function) name=["']|{_MARKER}[\s\[]*|to=(?=functions\.)){_NAME}"""
)
_ONLY_MARKUP = re.compile(rf"\s*{_MARKER}\s*(?:[\[{{<]|$)")
_ONLY_A_CALL = re.compile(
    rf"[\s\[`]*+(?:python\s+|tool_code\s+(?:print\()?)?(?:default_api\.)?{_NAME}\(.*\)[\s\]`]*+",
    re.S,
)
_REACT = re.compile(rf"^Action: *{_NAME} *\r?\n\s*Action Input:", re.M)
_FENCED = re.compile(r"```.*?```", re.S)
_INLINE_CODE = re.compile(r"(?<!`)`[^`\n]+`(?!`)")


def split_reasoning(text: str) -> tuple[str, str]:
    """The leading reasoning and the rest. Text with no reasoning comes back exactly as it was."""
    if "think>" not in text:
        return "", text
    thoughts, end = [], 0
    while block := _BLOCK.match(text, end):
        thoughts.append(block[1].strip())
        end = block.end()
    if not thoughts:
        # Some chat templates write the opening tag themselves.
        first = next((m for m in _QUOTED_OR_TAG.finditer(text) if m["tag"]), None)
        if first is None or first["tag"] == _OPEN:
            return "", text
        thoughts, end = [text[: first.start()].strip()], first.end()
    return "\n".join(thoughts), text[end:].lstrip()


def is_written_call(text: str, granted: Mapping[str, Tool]) -> bool:
    """Whether the model wrote a call of a granted tool as text, instead of making it."""
    if _ONLY_MARKUP.match(text):
        return True
    if (call := _ONLY_A_CALL.fullmatch(text)) and call[1] in granted:
        return True
    steps = _REACT.findall(_FENCED.sub("", text)) if "Action Input:" in text else ()
    if any(name in granted for name in steps):
        return True
    if "{" in text and _is_name_and_arguments(text, granted):
        return True
    if "`" in text and not _INLINE_CODE.fullmatch(text.strip()):
        text = _INLINE_CODE.sub("", text)  # prose may quote a call
    names = _MARKUP.findall(text) if "<" in text or "[" in text else []
    if "{" in text and (_ARGUMENTS_KEY.search(text) or re.search(_MARKER, text)):
        names += _NAME_KEY.findall(text)
    return any(name in granted for name in names)


def _is_name_and_arguments(text: str, granted: Mapping[str, Tool]) -> bool:
    """Nothing but {"tool": NAME, ARGUMENT: ...}."""
    try:
        value = parse_json(text.strip().strip("`").removeprefix("json"))
    except ValueError:
        return False
    if not (isinstance(value, dict) and len(value) > 1):
        return False
    tool = granted.get(str(value.pop("tool", None) or value.pop("function", "")))
    return tool is not None and value.keys() <= tool.schema.get("properties", {}).keys()


class VisibleText:
    """Passes on a reply's text as it arrives, less a leading `<think>` block."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._held = ""
        self._thinking = False
        self._has_thought = False
        self._answering = False

    def __call__(self, piece: str) -> None:
        if self._answering:
            self._show(piece)
            return
        self._held += piece
        while True:
            if self._thinking:
                _, closed, rest = self._held.partition(_CLOSE)
                if not closed:
                    self._held = self._held[-len(_CLOSE) :]
                    return
                self._held, self._thinking = rest, False
            start = self._held.lstrip()
            if not start.startswith(_OPEN):
                break
            self._held, self._thinking, self._has_thought = start[len(_OPEN) :], True, True
        if not _OPEN.startswith(start):
            self.flush()

    def flush(self) -> None:
        text = self._held.lstrip() if self._has_thought else self._held
        if text and not (self._thinking or self._answering):
            self._answering = True
            self._show(text)
