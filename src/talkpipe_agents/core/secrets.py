"""Keeps known credentials out of logs, errors, stored files and tool results."""

import json
import os
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

# Shorter values are placeholders such as "ollama", and hiding those would garble plain words.
_SHORTEST_SECRET = 8
_SHORTEST_GUESSED_SECRET = 12
_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|credentials?|authorization|auth|cookie)([_-]?\d+)?$", re.I
)
_KEY_TO_DATA = re.compile(
    r"(^|_)(cache|sort|partition|routing|row|object|project|public)_key$", re.I
)
_SWITCH = re.compile(r"true|false|yes|no|on|off|\d{1,3}", re.I)
_PLACE_NAME = re.compile(r"(fname|file(name)?|dirs?|director(y|ies)|folder|root)$|^path$", re.I)
_PLACE = re.compile(r"[\w~./\\, -]*")

_secrets: tuple[str, ...] = ()


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember_secret(value: str) -> None:
    """Hide this value from now on, also as it would look inside a URL or JSON."""
    global _secrets
    value = re.sub(r"^(Bearer|Basic|Token|Bot) ", "", value.strip())
    if len(value) >= _SHORTEST_SECRET and value not in _secrets:
        value = value.encode(errors="replace").decode()
        forms = {value, quote(value, safe=""), quote_plus(value)}
        for _ in range(2):  # a call's arguments are JSON inside JSON
            forms |= {
                json.dumps(f, ensure_ascii=only)[1:-1] for f in forms for only in (True, False)
            }
        _secrets = tuple(sorted(forms.union(_secrets), key=len, reverse=True))


def remember_secrets_in(settings: Mapping[str, object]) -> None:
    """Hide the values whose names mark them as credentials, at any depth."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            remember_secrets_in(value)
        elif isinstance(value, str) and is_secret_name(str(name)):
            remember_secret(value)


def remember_environment_secrets() -> None:
    for name in filter(is_secret_name, list(os.environ)):
        value = os.environ.get(name, "")
        is_plain = os.path.isabs(value) or value.isdecimal() or _KEY_TO_DATA.search(name)
        if len(value) >= _SHORTEST_GUESSED_SECRET and not is_plain:
            remember_secret(value)


def shown_setting(name: str, value: object) -> object:
    """For a reviewer: a switch, a small number or a place on disk. Anything else may be a key."""
    text = str(value)
    is_place = _PLACE_NAME.search(name) and _PLACE.fullmatch(text)
    is_plain = _SWITCH.fullmatch(text) or is_place
    return value if is_plain and not is_secret_name(name) else "[hidden]"


def known_secrets() -> tuple[str, ...]:
    return _secrets


def scrub(text: str) -> str:
    for secret in _secrets:
        if secret in text:
            text = text.replace(secret, "[secret]")
    return text
