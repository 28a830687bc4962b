"""Keeps known credentials out of logs, errors, stored files and tool results.

Every credential is hidden in our own errors and logs. In data, such as tool results and the
journal, one is hidden only if its name says that it is a credential and its value cannot be
ordinary text. Otherwise hiding it would change what a tool goes on to write.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

PLACEHOLDER = "[secret]"
# Also the journal's form, which has a tag.
ANY_PLACEHOLDER = re.compile(r"\[secret(:[0-9a-f]{6})?\]")

# Shorter values are stand-ins such as "ollama", and hiding those would garble plain words.
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|credentials?|authorization|auth|cookie)([_-]?\d+)?$", re.I
)
# These three take a name as lower-case words with "_" between them.
_CREDENTIAL_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie"
    r"|(api|access|secret|private|auth|app|client|licen[sc]e|master|admin|subscription|signing"
    r"|encryption|account)_?key|(^|_)(o?auth|pat|pass|pwd|sig|signature|bearer))$"
)
_SOME_KEY = re.compile(r"(^|_)key$")
_NAME_OF_DATA = re.compile(
    r"(^|_)((cache|sort|partition|routing|row|object|project|public|primary|foreign|issue|ticket"
    r"|record|document|file|s3|index|idempotency|lookup|unique|join|group|message|item|order)_key"
    r"|(page|next|sync|cursor|continuation|eos|bos|pad|stop)_token)$"
)
_RANDOM_RUN = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|(?-i:([A-Z]+[a-z]+){6})", re.I)
_NO_WORD = re.compile(r"[a-z]\d+[a-z]|[a-z][^\w\s.'/@-]+\w|\d[^\w\s.,/:-]", re.I)
_ADDRESS_NAME = re.compile(r"(url|uri|dsn|proxy|string)$", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]*:([^\s/@]+)@")
_SWITCH = re.compile(r"true|false|yes|no|on|off|\d{1,3}", re.I)
_PLACE_NAME = re.compile(r"(fname|file(name)?|dirs?|director(y|ies)|folder|root)$|^path$", re.I)
_PLACE = re.compile(r"[\w~./\\, -]*")


class Mark(NamedTuple):
    """Lets another process recognise a credential without being sent it."""

    start: str
    length: int
    salt: bytes
    digest: bytes
    is_hidden_in_data: bool


# Longest first. Those that are hidden in data are among the others too.
_secrets: tuple[str, ...] = ()
_hidden_in_data: tuple[str, ...] = ()
_marks: tuple[Mark, ...] = ()


def is_secret_name(name: str) -> bool:
    """Whether a setting of this name may be a credential."""
    return _SECRET_NAME.search(name) is not None


def names_a_credential(name: str) -> bool:
    words = _as_words(name)
    return bool(_CREDENTIAL_NAME.search(words)) and not _NAME_OF_DATA.search(words)


def remember_secret(value: str, name: str = "secret") -> None:
    """Hide this value from now on, also as it would look inside a URL or JSON.

    `name` is what its setting is called, where that is all that says it is a credential.
    """
    global _secrets, _hidden_in_data
    value = re.sub(r"^(Bearer|Basic|Token|Bot) ", "", value.strip())
    if len(value) < _SHORTEST_SECRET or value in _hidden_in_data:
        return
    in_data = _is_safe_to_hide_in_data(value, name)
    if value in _secrets and not in_data:
        return
    value = value.encode(errors="replace").decode()
    forms = {value, quote(value, safe=""), quote_plus(value)}
    for _ in range(2):  # a call's arguments are JSON inside JSON
        forms |= {json.dumps(f, ensure_ascii=only)[1:-1] for f in forms for only in (True, False)}
    _secrets = tuple(sorted(forms.union(_secrets), key=len, reverse=True))
    if in_data:
        _hidden_in_data = tuple(sorted(forms.union(_hidden_in_data), key=len, reverse=True))


def remember_secrets_in(settings: Mapping[str, object]) -> None:
    """Hide the values whose names mark them as credentials, at any depth."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            remember_secrets_in(value)
        elif isinstance(value, str) and is_secret_name(str(name)):
            remember_secret(value, str(name))


def remember_environment_secrets() -> None:
    for name in filter(_may_be_a_credential, list(os.environ)):
        value = os.environ.get(name, "")
        if names_a_credential(name) if value.isdecimal() else not os.path.isabs(value):
            remember_secret(value, name)
    for name in filter(_ADDRESS_NAME.search, list(os.environ)):
        for password in _PASSWORD_IN_URL.findall(os.environ.get(name, "")):
            remember_secret(unquote(password), "password")


@functools.lru_cache(4096)
def _may_be_a_credential(name: str) -> bool:
    words = _as_words(name)
    is_some_key = bool(_SOME_KEY.search(words)) and not _NAME_OF_DATA.search(words)
    return is_some_key or names_a_credential(name)


def _as_words(name: str) -> str:
    parts = re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*", re.sub(r"[_-]?\d+$", "", name))
    return "_".join(parts).lower()


def _is_safe_to_hide_in_data(value: str, name: str) -> bool:
    if not names_a_credential(name):
        # SHOP_KEY may as well be the key of a record, so its value must look like a random one.
        return _may_be_a_credential(name) and bool(_RANDOM_RUN.search(value))
    if _NO_WORD.search(value) or _RANDOM_RUN.search(value):
        return True
    has_digits_and_letters = re.search(r"\d", value) and re.search(r"[^\W\d]", value)
    return " " not in value and len(value) >= (12 if has_digits_and_letters else 20)


def shown_setting(name: str, value: object) -> object:
    """For a reviewer: a switch, a small number or a place on disk. Anything else may be a key."""
    text = str(value)
    is_place = _PLACE_NAME.search(name) and _PLACE.fullmatch(text)
    is_plain = _SWITCH.fullmatch(text) or is_place
    return value if is_plain and not is_secret_name(name) else "[hidden]"


def known_secrets() -> tuple[str, ...]:
    return _secrets


def secrets_hidden_in_data() -> tuple[str, ...]:
    return _hidden_in_data


def marks_of_secrets() -> list[Mark]:
    salt = os.urandom(16)
    return [Mark(s[:3], len(s), salt, _salted(salt, s), s in _hidden_in_data) for s in _secrets]


def remember_marks(marks: Iterable[Mark]) -> None:
    global _marks
    _marks = tuple(marks)


def scrub(text: str) -> str:
    """For our own errors and logs."""
    return _without(text, _secrets, _marks)


def scrub_data(text: str) -> str:
    return _without(text, _hidden_in_data, (mark for mark in _marks if mark.is_hidden_in_data))


def _without(text: str, secrets: Iterable[str], marks: Iterable[Mark]) -> str:
    for secret in secrets:
        if secret in text:
            text = text.replace(secret, PLACEHOLDER)
    for mark in marks:
        at = -1
        while (at := text.find(mark.start, at + 1)) >= 0:
            if _salted(mark.salt, found := text[at : at + mark.length]) == mark.digest:
                text = text.replace(found, PLACEHOLDER)
    return text


def _salted(salt: bytes, text: str) -> bytes:
    return hashlib.sha256(salt + text.encode(errors="replace")).digest()
