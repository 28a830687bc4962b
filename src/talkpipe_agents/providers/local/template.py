"""A model's own chat template.

It is rendered here, because mistralrs drops the tool calls from the messages that it is given.
"""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn, Self

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from talkpipe_agents.core.text import well_formed
from talkpipe_agents.providers.local.files import read_settings, summary, unusable

Turn = dict[str, Any]

_ZERO_WIDTH_SPACE = "\u200b"
_RESULT_TAGS = ("<tool_response>", "</tool_response>")
# These tags only mark spans for training, and are not standard Jinja.
_TRAINING_TAG = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")
_PROBE = "probe_text"
_QUESTION: Turn = {"role": "user", "content": "?"}


class ChatTemplate:
    def __init__(
        self,
        source: str,
        control_tokens: Iterable[str] = (),
        variables: dict[str, str] | None = None,
    ) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = to_json
        helpers = {"raise_exception": _refuse, "strftime_now": _strftime_now}
        self._template = sandbox.from_string(
            _TRAINING_TAG.sub("", source), {**helpers, **(variables or {})}
        )
        tokens = (re.escape(token) for token in (*control_tokens, *_RESULT_TAGS) if token.strip())
        self._token_start = re.compile(f"(?={'|'.join(tokens)}).", re.S)
        schema = {"type": "object", "properties": {}}
        tool = {"name": _PROBE, "description": "", "parameters": schema}
        self.takes_tools = self._shows_probe([_QUESTION], [{"type": "function", "function": tool}])
        self.takes_system = self._shows_probe([{"role": "system", "content": _PROBE}, _QUESTION])

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        config = read_settings(folder / "tokenizer_config.json")
        file = folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.is_file() else config.get("chat_template")
        if isinstance(source, list):
            named = {entry["name"]: entry["template"] for entry in source}
            source = named.get("default")
        if not source:
            raise unusable(folder, "it has no chat template")
        control_tokens = [
            token["content"]
            for token in read_settings(folder / "tokenizer.json").get("added_tokens", ())
            if token.get("special") or (token["content"][0] in "<[" and token["content"] in source)
        ]
        variables = {
            name: token["content"] if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token", "unk_token", "pad_token")
            if (token := config.get(name))
        }
        try:
            return cls(source, control_tokens, variables)
        except TemplateError as error:
            raise unusable(folder, f"its chat template is broken ({summary(error)})") from None

    def render(self, turns: list[Turn], tools: list[Turn] | None = None, **variables: Any) -> str:
        return self._template.render(
            messages=turns, tools=tools or None, add_generation_prompt=True, **variables
        )

    def defuse(self, value: Any) -> Any:
        """Splits each control token invisibly, so that the tokenizer reads it as plain text."""
        if isinstance(value, str):
            return self._token_start.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", well_formed(value))
        if isinstance(value, dict):
            return {self.defuse(key): self.defuse(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.defuse(inner) for inner in value]
        return value

    def _shows_probe(self, turns: list[Turn], tools: list[Turn] | None = None) -> bool:
        try:
            return _PROBE in self.render(turns, tools)
        except (TemplateError, TypeError):
            return False


def to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
