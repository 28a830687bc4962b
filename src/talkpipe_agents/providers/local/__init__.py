"""The `local` source: a real model in this process, with no server, key or compiler."""

from typing import Any

from strands.models import Model

from talkpipe_agents.providers.local.engine import load_engine, require_extra
from talkpipe_agents.providers.local.files import model_folder
from talkpipe_agents.providers.local.model import LocalModel
from talkpipe_agents.providers.local.params import request_params
from talkpipe_agents.providers.local.template import ChatTemplate

__all__ = ["local_model"]


def local_model(model: str, *, temperature: float | None, params: dict[str, Any]) -> Model:
    """`model` is a Hugging Face name or a folder. Blocks to download and load it."""
    settings = request_params(
        params if temperature is None else params | {"temperature": temperature}
    )
    require_extra()
    folder = model_folder(model)
    template = ChatTemplate.from_folder(folder)
    return LocalModel(model, template, load_engine(folder), settings)
