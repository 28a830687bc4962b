"""Python functions as tools. Type hints and the docstring make the schema."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.core.threads import in_thread
from talkpipe_agents.tools.checks import deep_union_guard, schema_checker
from talkpipe_agents.tools.schemas import closed, inline_references, problems_of
from talkpipe_agents.tools.tool import Arguments, Tool, ToolScope

T = TypeVar("T")

_DEPS_MARK = object()
FromDeps = Annotated[T, _DEPS_MARK]
"""Marks a tool's parameter that gets the agent's `deps`, and that the model never sees."""

_MOST_YIELDED = 10_000


def function_tool(
    function: Callable[..., Any], name: str | None = None, deps: Any = None, **traits: Any
) -> Tool:
    """`traits` are further fields of `Tool`."""
    plain = function.func if isinstance(function, functools.partial) else function
    name = name or getattr(plain, "__name__", type(plain).__name__)
    doc = docstring_parser.parse(inspect.getdoc(plain) or "")
    documented = {param.arg_name: param.description for param in doc.params}
    fields: dict[str, Any] = {}
    injected: dict[str, Callable[[ToolScope], Any]] = {}
    positional = []
    for parameter, hint in _parameters(function, plain, name):
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(parameter.name)
        if hint is ToolScope:
            injected[parameter.name] = lambda scope: scope
        elif _asks_for_deps(hint, deps, name):
            injected[parameter.name] = lambda scope: scope.deps
        else:
            # An alias lets a parameter have a name that pydantic keeps for itself, such as `json`.
            fields[f"p_{parameter.name}"] = _field(parameter, hint, documented.get(parameter.name))
    try:
        model = create_model(name, **fields)
        schema = inline_references(declared := model.model_json_schema())
    except PydanticUserError as error:
        raise SetupError(
            f"Tool '{name}' has a parameter that a model cannot fill in: "
            f"{one_line(error.message.split('. ')[0])}. Use JSON-like types, or pass it in `deps`."
        ) from None

    guard = deep_union_guard(declared)

    def check(arguments: Arguments) -> Arguments:
        guard(arguments)
        try:
            valid = model.model_validate_json(to_json(arguments), strict=True, extra="forbid")
        except ValidationError as error:
            raise problems_of(error) from None
        return {field[2:]: value for field, value in valid.__dict__.items()}

    call = as_async(function)

    async def run(arguments: Arguments, scope: ToolScope) -> Any:
        arguments = arguments | {key: supply(scope) for key, supply in injected.items()}
        return await call(*(arguments.pop(key) for key in positional), **arguments)

    return Tool(name, (doc.description or name).strip(), schema, check, run, **traits)


def text_tool(
    name: str, description: str, hint: str, function: Callable[[str], Any], **traits: Any
) -> Tool:
    """A tool whose one argument is `text`."""
    schema = closed(
        {"properties": {"text": {"type": "string", "description": hint}}, "required": ["text"]}
    )
    call = as_async(function)
    return Tool(
        name,
        description,
        schema,
        schema_checker(schema),
        lambda given, _: call(given["text"]),
        **traits,
    )


def as_async(function: Callable[..., Any]) -> Callable[..., Any]:
    """Any callable as a coroutine function. Blocking ones get a thread; iterators give a list."""
    if inspect.iscoroutinefunction(function):
        return function

    def blocking(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not isinstance(result, Iterator):
            return result
        values: list[Any] = []
        for value in result:
            _collect(values, value)
        return values

    async def call(*args: Any, **kwargs: Any) -> Any:
        result = await in_thread(functools.partial(blocking, *args, **kwargs))
        return result if isinstance(result, str) else await awaited(result)

    return call


async def awaited(result: Any) -> Any:
    if inspect.isasyncgen(result):
        values: list[Any] = []
        async for value in result:
            _collect(values, value)
        return values
    return await result if inspect.isawaitable(result) else result


def _collect(values: list[Any], value: Any) -> None:
    if len(values) == _MOST_YIELDED:
        raise ValueError(f"the function yielded more than {_MOST_YIELDED} values")
    values.append(value)


def _parameters(
    function: Callable[..., Any], plain: Any, name: str
) -> Iterator[tuple[inspect.Parameter, Any]]:
    annotated = plain if inspect.isroutine(plain) or inspect.isclass(plain) else plain.__call__
    try:
        parameters = inspect.signature(function).parameters.values()
        hints = get_type_hints(annotated, include_extras=True)
    except (NameError, ValueError) as error:
        raise SetupError(
            f"Cannot read the signature of tool '{name}': {error}. Make it a Python function "
            "whose type hints name things at the top level of its module."
        ) from None
    # What a partial has fixed is the script's choice, not the model's.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    for parameter in parameters:
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not variadic and parameter.name not in fixed:
            yield parameter, hints.get(parameter.name, Any)


def _asks_for_deps(hint: Any, deps: Any, tool_name: str) -> bool:
    if get_origin(hint) is Annotated and any(mark is _DEPS_MARK for mark in get_args(hint)):
        if deps is None:
            raise SetupError(f"Tool '{tool_name}' asks for deps. Give the agent `deps=...`.")
        return True
    # Built-in types are left to the model: `deps="acme"` must not fill every `str` parameter.
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return any(
        option in type(deps).__mro__ and option.__module__ not in ("builtins", "typing")
        for option in options
    )


def _field(parameter: inspect.Parameter, hint: Any, documented: str | None) -> tuple[Any, Any]:
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    description = next((note for note in notes if isinstance(note, str)), documented)
    default = parameter.default
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], parameter.empty
    if description:
        hint = Annotated[hint, Field(description=description)]
    hint = Annotated[hint, Field(alias=parameter.name)]
    if default is parameter.empty:
        return hint, Field()
    return hint, Field(default=default)
