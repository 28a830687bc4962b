"""Every provider that LiteLLM reaches, through Strands' own adapter."""

import os

# Otherwise importing LiteLLM downloads its price list.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import litellm
from strands.models.litellm import LiteLLMModel

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.core.text import one_line
from talkpipe_agents.providers.errors import ModelError, classify
from talkpipe_agents.providers.source import ModelSettings
from talkpipe_agents.providers.strands_model import StrandsProvider, causes_of


class LiteLLMProvider(StrandsProvider):
    def __init__(self, settings: ModelSettings) -> None:
        model, params = settings.name, settings.params
        litellm.suppress_debug_info = True  # it prints to stdout, which is the pipeline's
        try:
            self._backend = litellm.get_llm_provider(
                model, params.get("custom_llm_provider"), params.get("api_base")
            )[1]
        except litellm.exceptions.BadRequestError:
            raise SetupError(
                f"LiteLLM does not know who serves model '{one_line(model)}'. Put the provider "
                "in front, as in 'openai/gpt-4o-mini' or 'ollama_chat/llama3.2'."
            ) from None
        self._api_base = params.get("api_base")
        no_retries = {"max_retries": 0, "num_retries": 0}
        adapter = LiteLLMModel(model_id=model, params={**params, **no_retries})
        super().__init__(adapter, f"LiteLLM model '{model}'")

    def fault(self, error: BaseException) -> ModelError:
        fault = super().fault(error)
        causes = causes_of(error)
        variable = self._backend.upper().removesuffix("_CHAT")
        if fault.reason == StopReason.NO_SERVER or "Cannot connect to host" in str(causes):
            url = self._api_base or next(
                filter(None, (os.environ.get(f"{variable}_{end}") for end in _URL_VARIABLES)),
                "its default URL",
            )
            return ModelError(
                StopReason.NO_SERVER,
                f"Cannot reach the model server at {one_line(url)}. "
                f"Start it, or set {variable}_API_BASE to its URL.",
            )
        detail = " ".join(str(error).split())
        if "Missing credentials" in detail or "api_key client option" in detail:
            return ModelError(
                StopReason.BAD_KEY, f"No key is set. Run `export {variable}_API_KEY=...`."
            )
        # LiteLLM keeps the server's headers beside the response that it makes up.
        for cause in causes:
            if headers := getattr(cause, "litellm_response_headers", None):
                status = getattr(cause, "status_code", None)
                if fault.reason != StopReason.CONTEXT_OVERFLOW:
                    return classify(status, detail, "LiteLLM", headers, f"{variable}_API_KEY")
        return fault


_URL_VARIABLES = ("BASE_URL", "API_BASE")
