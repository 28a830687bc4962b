"""The model sources, by name. A provider's SDK is imported only when its source is first used."""

import atexit
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from talkpipe.util.config import get_config
from talkpipe.util.constants import TALKPIPE_MODEL_NAME, TALKPIPE_SOURCE

from talkpipe_agents.core.errors import AgentError, SetupError, missing_extra
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.text import describe, listing, one_line, unknown_name
from talkpipe_agents.providers.source import ModelSettings, Source

if TYPE_CHECKING:
    from strands.models import Model

    from talkpipe_agents.providers.base import Provider

ModelFactory = Callable[..., "Model"]

DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# These would replace what the step sends, or get round its bounds.
_RESERVED_PARAMS = {
    *("model", "messages", "input", "system", "instructions", "stream", "stream_options", "n"),
    *("tools", "functions", "mcp_servers", "truncate", "truncation", "shift", "background"),
}
_SAMPLING_PARAMS = {"temperature", "top_p", "top_k"}


def _built_in(module: str, opener: str, extra: str | None = None, **traits: Any) -> Source:
    def open_provider(model: ModelSettings) -> "Provider":
        try:
            loaded = importlib.import_module(f"talkpipe_agents.providers.{module}")
        except ModuleNotFoundError as error:
            if extra is None or error.name != extra:
                raise
            raise missing_extra(extra, f"Source '{model.source}'") from None
        opened: Provider = getattr(loaded, opener)(model)
        return opened

    return Source(open_provider, **traits)


def strands_source(factory: ModelFactory, **traits: Any) -> Source:
    def open_provider(model: ModelSettings) -> "Provider":
        from strands.models import Model

        from talkpipe_agents.providers.strands_model import StrandsProvider

        name = f"Source '{model.source}'"
        try:
            made = factory(
                model.name, temperature=model.temperature, params=dict(model.model_params)
            )
        except AgentError:
            raise
        except Exception as error:
            raise SetupError(f"{name} could not start: {one_line(describe(error))}") from error
        if not isinstance(made, Model):
            raise SetupError(f"{name} must give a Strands Model, not a {type(made).__name__}.")
        return StrandsProvider(made, name, model.capabilities.constrains_output)

    return Source(open_provider, **traits)


def _local_model(model: str, **settings: Any) -> "Model":
    from talkpipe_agents.providers.local import local_model

    return local_model(model, **settings)


_RESPONSES = _built_in("wire.openai_responses", "open_provider", "openai")
_BUILT_IN = {
    "ollama": _built_in("wire.ollama", "OllamaProvider", free=True, constrains_output=True),
    "openai": _RESPONSES,
    "openai_responses": _RESPONSES,
    "openai_chat": _built_in("wire.openai_chat", "open_provider", "openai"),
    "anthropic": _built_in("wire.anthropic", "open_provider", "anthropic"),
    "litellm": _built_in("litellm", "LiteLLMProvider", "litellm"),
    "local": strands_source(
        _local_model, default_model=DEFAULT_LOCAL_MODEL, free=True, constrains_output=True
    ),
}
sources: dict[str, Source] = dict(_BUILT_IN)


def register_agent_model(name: str, factory: ModelFactory) -> None:
    """Add a source. `factory(model, *, temperature, params)` returns any Strands `Model`."""
    if not callable(factory):
        raise SetupError(f"The factory of source '{name}' must be a function that makes a Model.")
    sources[name] = strands_source(factory)


def agent_model_sources() -> list[str]:
    """The names that `source` accepts."""
    return sorted(sources)


def added_sources() -> dict[str, Source]:
    return {name: source for name, source in sources.items() if source is not _BUILT_IN.get(name)}


@atexit.register
def _forget_added_sources() -> None:
    """Or a factory would keep its module's open files from closing."""
    for name in added_sources():
        del sources[name]


def choose_model(source: Any, model: Any) -> tuple[str, str]:
    """Fill in talkpipe's configured defaults."""
    config = get_config()
    default_source = config.get(TALKPIPE_SOURCE)
    source = source or default_source
    if not source:
        raise SetupError(
            f"No model source is set. Give `source` as one of {listing(agent_model_sources())}, "
            "or set TALKPIPE_DEFAULT_MODEL_SOURCE. 'local' needs no server or key."
        )
    source = str(source)
    if source not in sources:
        raise SetupError(unknown_name("source", source, sources))
    own_default = sources[source].default_model
    if not own_default or source == default_source:
        model = model or config.get(TALKPIPE_MODEL_NAME)
    if not (model or own_default):
        raise SetupError(
            f"No model is set for source '{source}'. Give `model`, or set "
            "TALKPIPE_DEFAULT_MODEL_NAME."
        )
    return source, str(model or own_default)


def source_for(spec: Spec) -> Source:
    """The spec's source, once its parameters are known to suit it."""
    source = sources[spec.source]
    params = {*spec.model_params, *(spec.model_params.get("extra_body") or ())}
    if source is _BUILT_IN.get(spec.source) and (reserved := params & _RESERVED_PARAMS):
        raise SetupError(
            f"model_params cannot set {listing(sorted(reserved))}: the step sets that itself. "
            "Remove it."
        )
    headers = spec.model_params.get("extra_headers", {})
    if not isinstance(headers, dict) or not all(
        isinstance(text, str) and text.isprintable() for pair in headers.items() for text in pair
    ):
        raise SetupError("extra_headers must map names to text, with no line breaks.")
    if spec.temperature is not None:
        params.add("temperature")
    if source is _BUILT_IN["anthropic"] and (sampling := params & _SAMPLING_PARAMS):
        raise SetupError(
            f"Anthropic's API has no {listing(sorted(sampling))} setting. Remove it from this step."
        )
    return source
