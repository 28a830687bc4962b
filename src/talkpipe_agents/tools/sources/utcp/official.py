"""The parts of the official UTCP client that we use, imported without their effect on logging."""

import logging
from typing import Any

from pydantic import ValidationError

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import describe, one_line

# utcp and each of its plugins call logging.basicConfig, which spares a root that has a handler.
_placeholder = logging.NullHandler()
logging.root.addHandler(_placeholder)
try:
    from utcp.data.auth_implementations import ApiKeyAuth, BasicAuth, OAuth2Auth
    from utcp.data.call_template import CallTemplateSerializer
    from utcp.data.utcp_client_config import UtcpClientConfigSerializer
    from utcp.exceptions import UtcpVariableNotFound
    from utcp.implementations.default_variable_substitutor import DefaultVariableSubstitutor
    from utcp.plugins.plugin_loader import ensure_plugins_initialized
    from utcp_cli.cli_communication_protocol import CliCommunicationProtocol
    from utcp_http._security import is_loopback_url, is_secure_url

    ensure_plugins_initialized()
except Exception as error:
    raise SetupError(
        f"utcp or one of its plugins cannot be imported ({one_line(describe(error))}). "
        "Reinstall the 'utcp' extra, or remove that plugin."
    ) from error
finally:
    logging.root.removeHandler(_placeholder)

__all__ = [
    "ApiKeyAuth",
    "BasicAuth",
    "CliCommunicationProtocol",
    "DefaultVariableSubstitutor",
    "OAuth2Auth",
    "UtcpVariableNotFound",
    "call_template",
    "client_config",
    "is_loopback_url",
    "is_secure_url",
]


def call_template(settings: dict[str, Any]) -> Any:
    return _validated(CallTemplateSerializer(), settings, "call template")


def client_config(settings: dict[str, Any]) -> Any:
    return _validated(UtcpClientConfigSerializer(), settings, "utcp config")


def _validated(serializer: Any, settings: dict[str, Any], what: str) -> Any:
    try:
        return serializer.validate_dict(settings)
    except Exception as error:
        problem = _first_cause(error)
    raise SetupError(f"The {what} is not valid ({one_line(problem)}). Correct that setting.")


def _first_cause(error: BaseException) -> str:
    """utcp's own message is a traceback that quotes the settings, credentials included."""
    while not isinstance(error, ValidationError) and (cause := error.__context__):
        error = cause
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
