"""The frozen settings of a step. Chatterlang's loose values are coerced and checked here, once."""

import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line


def _no_true(value: Any) -> Any:
    if value is True:
        raise ValueError("expected a number")
    return value


def _off_is_zero(value: Any) -> Any:
    return 0 if value is None else _no_true(value)


def _from_json(value: Any) -> Any:
    if not isinstance(value, str):
        return {} if value is None else value
    try:
        return json.loads(value.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"expected a mapping or its JSON text ({error})") from None


def _many(value: Any) -> Any:
    """A list; or, as `$config` gives them, JSON text or names with commas between them."""
    if isinstance(value, str):
        if value.lstrip().startswith("["):
            return _from_json(value)
        return [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return () if value is None else value if isinstance(value, list | tuple) else [value]


def _not_async(value: Any) -> Any:
    if inspect.iscoroutinefunction(value):
        raise ValueError("expected a plain function, as nothing would await an async one")
    return value


def _blank_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and not value.strip() else value


Cap = Annotated[int, Field(ge=0), BeforeValidator(_off_is_zero)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_off_is_zero)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_true)]
Text = Annotated[str | None, BeforeValidator(_blank_is_none)]
Location = Annotated[Path | None, BeforeValidator(_blank_is_none)]
Names = Annotated[tuple[str, ...], BeforeValidator(_many)]
Many = Annotated[tuple[Any, ...], BeforeValidator(_many)]
JsonText = BeforeValidator(_from_json)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())

    @classmethod
    def pick(cls, parameters: Mapping[str, Any]) -> Self:
        """Build from those of a step's parameters that belong here."""
        try:
            return cls.model_validate(parameters)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            value = parameters.get(name)
            # Mappings are left out, as they may hold credentials.
            plain = isinstance(value, int | float | str) and "{" not in str(value)
            shown = f"={one_line(repr(value), 80)}" if plain else ""
            reason = problem["msg"].removeprefix("Value error, ")
            raise SetupError(f"Bad value for {name}{shown}: {reason}.") from None


class Limits(Settings):
    """What one item may use. Zero turns a limit off."""

    max_turns: Cap = 8
    max_output_tokens: Cap = 0
    max_total_tokens: Cap = 0
    max_tool_calls: Cap = 32
    max_tool_result_chars: Cap = 20_000
    timeout: Amount = 120
    tool_timeout: Amount = 60
    item_timeout: Amount = 0
    retries: Cap = 4


NO_LIMITS = Limits.model_construct(**dict.fromkeys(Limits.model_fields, 0))  # type: ignore[arg-type]


class AgentSpec(Settings):
    """Everything that the runner needs for one item."""

    source: str
    model: str
    limits: Limits
    name: Text = None
    system_prompt: Text = None
    temperature: Annotated[Amount | None, BeforeValidator(_blank_is_none)] = None
    model_params: Annotated[dict[str, Any], JsonText] = Field({}, repr=False)
    prices: Annotated[
        dict[Literal["input", "output", "cache_read", "cache_write"], Amount], JsonText
    ] = {}
    tools: Many = ()
    skills: Annotated[tuple[Path, ...], BeforeValidator(_many)] = ()
    root: Location = None
    allow_hosts: Annotated[Names | None, BeforeValidator(_blank_is_none)] = None
    bind: Annotated[dict[str, str], JsonText] = {}
    output_format: Any = None
    approve: Names = ()
    deps: Any = Field(None, repr=False)
    utcp: Any = Field(None, repr=False)
    mcp: Any = Field(None, repr=False)
    max_tools_per_search: Annotated[Cap | None, BeforeValidator(_blank_is_none)] = None
    tool_search: Literal["keyword", "hybrid"] = "keyword"


class RunSpec(Settings):
    """What the items of one run share."""

    on_event: Annotated[Callable[..., object] | None, BeforeValidator(_not_async)] = None
    multi_turn: bool = False
    concurrency: Count = 1
    on_error: Literal["raise", "skip", "keep"] = "raise"
    on_limit: Literal["yield", "fail"] = "yield"
    requests_per_minute: Amount = 0
    tokens_per_minute: Amount = 0
    budget_tokens: Cap = 0
    budget_usd: Amount = 0
    journal: Location = None
    replay: bool = False
    approver: Callable[..., object] | None = None
    cluster: Text = None
    workers: Cap = 0
    progress: Annotated[bool | Callable[[str], object] | None, BeforeValidator(_not_async)] = None
