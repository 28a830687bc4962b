"""What OpenAI's two protocols share: the server, and the option that some servers refuse."""

import os

import openai

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.providers.transport import Server
from talkpipe_agents.providers.wire.provider import configured_sdk, no_model_fix

NO_SCHEMA = "no output schema"


def openai_server(model: str) -> Server:
    if not os.environ.get("OPENAI_API_KEY", "").strip():
        raise SetupError(
            "No OpenAI key is set. Run `export OPENAI_API_KEY=...`; a server of your own "
            "at OPENAI_BASE_URL may accept any value."
        )
    sdk = configured_sdk(openai.AsyncOpenAI)
    return Server(
        str(sdk.base_url),
        {**sdk.default_headers, **sdk.auth_headers},
        "OPENAI_BASE_URL",
        "OPENAI_API_KEY",
        no_model_fix(model, "OPENAI_BASE_URL"),
    )
