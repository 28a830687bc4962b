"""UTCP's variables, as one manual sees them."""

import io
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dotenv import dotenv_values

from talkpipe_agents.core.config_files import read_text
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.secrets import is_secret_name, remember_secret
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.sources.utcp import official

_VARIABLE = re.compile(r"\$\{(?P<braced>\w+)\}|\$(?P<bare>\w+)", re.ASCII)
_STEP_OUTPUT = re.compile(r"CMD_\d+_OUTPUT")
_URL_PASSWORD = re.compile(r"//[^/:@]*:([^/]+)@")
_URL_QUERY = re.compile(r"[?&]([^=&]+)=([^&#]+)")


class Variables:
    """Looks names up as UTCP does: in `variables`, then the loaders, then the environment."""

    def __init__(self, namespace: str, client_config: dict[str, Any], folder: Path) -> None:
        self._namespace = namespace
        self._substitutor = official.DefaultVariableSubstitutor()
        self.config = official.client_config(client_config)
        # Kept apart, since each may refer to a name that only the loaders or the environment have.
        self._declared: dict[str, str] = self.config.variables or {}
        self.config.variables = None
        self._files: list[str] = []
        self.config.load_variables_from = [
            self._read_once(loader, folder) for loader in self.config.load_variables_from or ()
        ]

    def full_name(self, name: str) -> str:
        return f"{self._namespace.replace('_', '__')}_{name}"

    def get(self, name: str) -> str | None:
        full_name = self.full_name(name)
        if full_name not in self._declared:
            return self._from_outside(name, self._namespace)
        return self._fill_text(self._declared[full_name], full_name, namespaced=False)

    def fill(self, value: Any, key: str = "") -> Any:
        """A copy with its variables filled in. Its credentials are hidden from then on."""
        if isinstance(value, dict):
            return {name: self.fill(inner, str(name)) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.fill(inner, key) for inner in value]
        return self._fill_text(value, key, namespaced=True) if isinstance(value, str) else value

    def _fill_text(self, text: str, key: str, namespaced: bool) -> str:
        def value_of(match: re.Match[str]) -> str:
            name = match["braced"] or match["bare"]
            value = self.get(name) if namespaced else self._from_outside(name)
            if value is None:
                if _is_plain_text(match, key):
                    return match[0]
                raise self._missing(self.full_name(name) if namespaced else name)
            if is_secret_name(key):
                remember_secret(value, key)
            return value

        filled = _VARIABLE.sub(value_of, text)
        if is_secret_name(key):
            remember_secret(filled, key)
        elif key.endswith("url"):
            _remember_secrets_in_url(filled)
        return filled

    def _from_outside(self, name: str, namespace: str | None = None) -> str | None:
        try:
            value: str = self._substitutor.substitute(f"${{{name}}}", self.config, namespace)
        except official.UtcpVariableNotFound:
            return None
        if is_secret_name(name):
            remember_secret(value, name)
        return value

    def _missing(self, name: str) -> SetupError:
        return SetupError(
            f"The variable {one_line(name, 80)} is not set. Set it, under that whole name, in the "
            f"config's 'variables', {' or '.join(self._files) or 'a dotenv file'} or the "
            "environment."
        )

    def _read_once(self, loader: Any, folder: Path) -> Any:
        """utcp's dotenv loader reads only plain UTF-8, and looks in the working folder."""
        if loader.variable_loader_type != "dotenv":
            return loader
        path = folder / loader.env_file_path
        # A deployment often has no such file, and sets the environment instead.
        if not path.exists():
            self._files.append(f"{one_line(str(path))} (which does not exist)")
            return {}
        self._files.append(one_line(str(path)))
        return dotenv_values(stream=io.StringIO(read_text(path, "variables"), newline=None))


def _is_plain_text(unset: re.Match[str], key: str) -> bool:
    """UTCP takes any `$word` for a variable, even in `/odata/$count`, `$5` or a shell command."""
    if unset["braced"]:
        return _STEP_OUTPUT.fullmatch(unset["braced"]) is not None
    return key == "command" or not (unset["bare"].isupper() or unset[0] == unset.string)


def _remember_secrets_in_url(url: str) -> None:
    in_query = [value for name, value in _URL_QUERY.findall(url) if is_secret_name(name)]
    for secret in _URL_PASSWORD.findall(url) + in_query:
        remember_secret(unquote(secret))
