"""The mistralrs request parameters that a step may set."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line, unknown_name


class _Params(BaseModel):
    """Leaves out the engine's own shell, code and web tools, which would get round the grants."""

    # Greedy, because a small model that samples often spoils its tool calls.
    temperature: float = Field(0.0, ge=0)
    max_tokens: int = Field(1024, ge=1)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=1)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = Field(None, gt=0)
    stop_seqs: list[str] | None = None
    logit_bias: dict[int, float] | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: int | None = Field(None, ge=0)
    dry_sequence_breakers: list[str] | None = None
    enable_thinking: bool | None = None


def request_params(given: dict[str, Any]) -> dict[str, Any]:
    """Checks the values, and fills in the defaults."""
    for name in given:
        if name not in _Params.model_fields:
            raise SetupError(unknown_name("local model parameter", name, _Params.model_fields))
    try:
        return _Params.model_validate(given).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SetupError(
            f"The local model's `{problem['loc'][0]}` cannot be {one_line(problem['input'], 80)}. "
            f"{problem['msg']}."
        ) from None
