"""Every parameter of a step, declared once. To add one, declare it here and use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any, Generic, Literal

from typing_extensions import TypeVar

from talkpipe_agents.core.parameters import Group, OnRay, Parameter, Parameters, parameter
from talkpipe_agents.core.values import (
    Amount,
    BlankIsNone,
    Callback,
    Cap,
    Count,
    JsonText,
    ListText,
    Location,
    Many,
    Name,
    Names,
    NotAsync,
    Text,
)

Deps = TypeVar("Deps", default=None)

_Config = Mapping[str, Any] | str | None
_List = Sequence[str] | str | None
_Path = str | Path | None
_Progress = bool | Callable[[str], object] | None

_AmountIfSet = Annotated[Amount | None, BlankIsNone]
_CapIfSet = Annotated[Cap | None, BlankIsNone]
_NamesIfSet = Annotated[Names | None, BlankIsNone]
_Fields = Annotated[dict[str, str], JsonText]
_Mapping = Annotated[dict[str, Any], JsonText]
_Paths = Annotated[tuple[Path, ...], ListText]
_Prices = Annotated[dict[Literal["input", "output", "cache_read", "cache_write"], Amount], JsonText]


class StepParameters(Parameters, Generic[Deps]):
    """Zero turns a limit off."""

    model: Parameter[str | None, Name] = parameter(
        "The model's name. Default: talkpipe's configured one.",
        Group.MODEL,
        default=None,
        shapes_answer=True,
    )
    source: Parameter[str | None, Name] = parameter(
        "ollama, openai, openai_chat, anthropic, litellm, local or a registered source.",
        Group.MODEL,
        default=None,
        shapes_answer=True,
    )
    system_prompt: Parameter[str | None, Text] = parameter(
        "Instructions for every item.", Group.MODEL, default=None, shapes_answer=True
    )
    _: KW_ONLY
    temperature: Parameter[float | None, _AmountIfSet] = parameter(
        "Sampling temperature. Default: the provider's.",
        Group.MODEL,
        default=None,
        shapes_answer=True,
    )
    model_params: Parameter[_Config, _Mapping] = parameter(
        "The provider's own request parameters.", Group.MODEL, default=None, shapes_answer=True
    )
    prices: Parameter[_Config, _Prices] = parameter(
        "Your own 'input' and 'output' prices, in dollars per million tokens.",
        Group.MODEL,
        default=None,
    )

    name: Parameter[str | None, Text] = parameter(
        "The step's name in logs, teams and the journal.", Group.RECORDS, default=None, team=True
    )
    field: Parameter[str | None, Text] = parameter(
        "The field to work on. Default: the whole item.",
        Group.RECORDS,
        default=None,
        on_ray=OnRay.STAYS,
        chat=False,
        team=True,
    )
    key: Parameter[_List, Names] = parameter(
        "The field, or fields, that identify a record.",
        Group.RECORDS,
        default=None,
        on_ray=OnRay.ONE_COPY,
        chat=False,
        explained=True,
    )
    set_as: Parameter[str | None, Text] = parameter(
        "Put the answer in this field of a copy of the item.",
        Group.RECORDS,
        default=None,
        chat=False,
        team=True,
    )
    record_as: Parameter[str | None, Text] = parameter(
        "Put stop_reason, counts, cost and error in this field.",
        Group.RECORDS,
        default=None,
        on_ray=OnRay.STAYS,
        chat=False,
        team=True,
    )
    output_format: Parameter[Any, Any] = parameter(
        "A pydantic class, 'module:Class' or a JSON Schema. Default: text.",
        Group.RECORDS,
        default=None,
        shapes_answer=True,
    )
    multi_turn: Parameter[bool, bool] = parameter(
        "Keep one conversation across all items.",
        Group.RECORDS,
        default=False,
        shapes_answer=True,
        on_ray=OnRay.ONE_COPY,
        chat=False,
        explained=True,
    )

    tools: Parameter[Sequence[Any] | str | None, Many] = parameter(
        "Tool names, 'module:function', functions, agents or Strands tools.",
        Group.TOOLS,
        default=None,
        shapes_answer=True,
    )
    skills: Parameter[Sequence[str | Path] | _Path, _Paths] = parameter(
        "Folders of agent skills.", Group.TOOLS, default=None, shapes_answer=True
    )
    bind: Parameter[_Config, _Fields] = parameter(
        "Maps 'tool.argument' to an item field that fills it, unseen by the model.",
        Group.TOOLS,
        default=None,
        shapes_answer=True,
        chat=False,
        explained=True,
    )
    root: Parameter[_Path, Location] = parameter(
        "The folder that file tools may reach. Default: the working folder.",
        Group.TOOLS,
        default=None,
        shapes_answer=True,
    )
    allow_hosts: Parameter[_List, _NamesIfSet] = parameter(
        "The only hosts that fetch_url may reach. Default: public ones.",
        Group.TOOLS,
        default=None,
        shapes_answer=True,
    )
    utcp: Parameter[_Config | Path, Any] = parameter(
        "A UTCP client config: a mapping, JSON text or a file.", Group.TOOLS, default=None
    )
    mcp: Parameter[_Config | Path, Any] = parameter(
        "An mcpServers config: a mapping, JSON text or a file.", Group.TOOLS, default=None
    )
    max_tools_per_search: Parameter[int | None, _CapIfSet] = parameter(
        "Offer only this many best matches. Default: 10, once over 32 tools are granted.",
        Group.TOOLS,
        default=None,
        shapes_answer=True,
    )
    tool_search: Parameter[str, Literal["keyword", "hybrid"]] = parameter(
        "'keyword', or 'hybrid' to add embeddings.",
        Group.TOOLS,
        default="keyword",
        shapes_answer=True,
    )
    deps: Parameter[Deps | None, Any] = parameter(
        "An object that tools can ask for by its type (Python only).",
        Group.TOOLS,
        default=None,
        shapes_answer=True,
    )
    hooks: Parameter[Sequence[Any] | None, Many] = parameter(
        "Strands hook providers, which see each model call and tool call (Python only).",
        Group.TOOLS,
        default=None,
    )

    max_turns: Parameter[int, Cap] = parameter(
        "Model calls per item, re-asks included.", Group.LIMITS, default=8
    )
    max_tool_calls: Parameter[int, Cap] = parameter(
        "Tool calls per item.", Group.LIMITS, default=32
    )
    max_tool_result_chars: Parameter[int, Cap] = parameter(
        "A longer tool result is clipped.", Group.LIMITS, default=20_000
    )
    max_output_tokens: Parameter[int, Cap] = parameter(
        "Soft cap on the tokens written per item.", Group.LIMITS, default=0
    )
    max_total_tokens: Parameter[int, Cap] = parameter(
        "Soft cap on the tokens read and written per item.", Group.LIMITS, default=0
    )
    timeout: Parameter[float | None, Amount] = parameter(
        "Seconds that the model may be silent. Default: talkpipe's llm_timeout.",
        Group.LIMITS,
        default=None,
    )
    tool_timeout: Parameter[float, Amount] = parameter(
        "Seconds for one tool call.", Group.LIMITS, default=60
    )
    item_timeout: Parameter[float, Amount] = parameter(
        "Seconds for a whole item.", Group.LIMITS, default=0
    )
    retries: Parameter[int, Cap] = parameter(
        "Further tries of a model call after a transient error.", Group.LIMITS, default=4
    )
    on_tool_error: Parameter[str, Literal["fail", "continue"]] = parameter(
        "'fail' an item whose tool broke, or 'continue' and answer it although a read broke.",
        Group.LIMITS,
        default="fail",
    )
    on_limit: Parameter[str | None, Literal["yield", "fail"] | None] = parameter(
        "A capped item may 'yield' its text, or 'fail'. Default: it yields only if you set that "
        "cap, and no set_as.",
        Group.LIMITS,
        default=None,
        team=True,
    )

    concurrency: Parameter[int, Count] = parameter(
        "Items in flight. Output keeps input order.",
        Group.RUN,
        default=1,
        on_ray=OnRay.STAYS,
        chat=False,
        team=True,
    )
    on_error: Parameter[str, Literal["raise", "skip", "keep"]] = parameter(
        "What a failed item does: 'raise', 'skip' or 'keep'.",
        Group.RUN,
        default="raise",
        on_ray=OnRay.STAYS,
        chat=False,
        team=True,
    )
    requests_per_minute: Parameter[float, Amount] = parameter(
        "Pace model calls evenly at this rate.",
        Group.RUN,
        default=0,
        on_ray=OnRay.ONE_COPY,
        team=True,
    )
    tokens_per_minute: Parameter[float, Amount] = parameter(
        "Pace model calls to this many tokens.",
        Group.RUN,
        default=0,
        on_ray=OnRay.ONE_COPY,
        team=True,
    )
    budget_tokens: Parameter[int, Cap] = parameter(
        "Tokens for the whole run.", Group.RUN, default=0, on_ray=OnRay.ONE_COPY, team=True
    )
    budget_usd: Parameter[float, Amount] = parameter(
        "Dollars for the whole run.", Group.RUN, default=0, on_ray=OnRay.ONE_COPY, team=True
    )
    progress: Parameter[_Progress, Annotated[_Progress, NotAsync]] = parameter(
        "true, false or a callable. Default: a bar when stderr is a terminal.",
        Group.RUN,
        default=None,
        on_ray=OnRay.STAYS,
        chat=False,
        team=True,
    )
    on_event: Parameter[Callable[[Any], object] | None, Annotated[Callback | None, NotAsync]] = (
        parameter(
            "Gets each event (Python only).",
            Group.RUN,
            default=None,
            on_ray=OnRay.ONE_COPY,
            team=True,
        )
    )

    journal: Parameter[_Path, Location] = parameter(
        "A SQLite file that lets a run resume and be reviewed.",
        Group.JOURNAL,
        default=None,
        chat=False,
        explained=True,
    )
    replay: Parameter[bool, bool] = parameter(
        "Answer only from the journal, with no model, tool or server.",
        Group.JOURNAL,
        default=False,
        on_ray=OnRay.STAYS,
        chat=False,
        explained=True,
    )
    approve: Parameter[_List, Names] = parameter(
        "Tools whose calls need a yes: their names, or 'writes'.",
        Group.JOURNAL,
        default=None,
        explained=True,
    )
    approver: Parameter[Callback | None, Callback | None] = parameter(
        "Decides on those calls in code (Python only).",
        Group.JOURNAL,
        default=None,
        on_ray=OnRay.ONE_COPY,
    )

    cluster: Parameter[str | None, Text] = parameter(
        "Run on Ray: 'local', 'auto' or a Ray address.",
        Group.CLUSTER,
        default=None,
        on_ray=OnRay.STAYS,
        chat=False,
        explained=True,
    )
    workers: Parameter[int, Cap] = parameter(
        "Worker processes on Ray. Default: one for each CPU.",
        Group.CLUSTER,
        default=0,
        on_ray=OnRay.STAYS,
        chat=False,
        explained=True,
    )


Spec = StepParameters[Any]
