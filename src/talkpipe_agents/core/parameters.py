"""How a parameter is declared, and what is derived from that: its check and its signature."""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, StrEnum, auto
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

from pydantic import TypeAdapter, ValidationError

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import unknown_name
from talkpipe_agents.core.values import bad_value

Given = TypeVar("Given")
Checked = TypeVar("Checked")
Owner = TypeVar("Owner")
Made = TypeVar("Made")
P = ParamSpec("P")


class Group(StrEnum):
    MODEL = "Model"
    RECORDS = "Records"
    TOOLS = "Tools"
    LIMITS = "Limits on one item"
    RUN = "The run"
    JOURNAL = "Journal and approval"
    CLUSTER = "Ray"
    TEAM = "Team"


class OnRay(Enum):
    TRAVELS = auto()
    STAYS = auto()
    """The driver applies it."""
    ONE_COPY = auto()
    """The driver applies it, and it would not hold if each worker had a copy."""


@dataclass(eq=False)
class Parameter(Generic[Given, Checked]):
    """As an annotation, it names the type that a user gives and the type that the code reads."""

    description: str
    group: Group
    default: Any
    shapes_answer: bool = False
    """A journal reuses no answer after a change to it."""
    on_ray: OnRay = OnRay.TRAVELS
    chat: bool = True
    team: bool = False
    explained: bool = False
    """`explain` shows it."""
    name: str = field(init=False)
    types: tuple[Any, ...] = field(init=False)

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object = None) -> Checked: ...

        def __set__(self, instance: object, value: Given) -> None: ...

    def check(self, value: Any) -> Any:
        try:
            return _adapter(self.types[1]).validate_python(value)
        except ValidationError as error:
            raise bad_value(self.name, value, error) from None

    @functools.cached_property
    def checked_default(self) -> Any:
        return self.check(self.default)


def parameter(
    description: str, group: Group, *, default: Any = inspect.Parameter.empty, **traits: Any
) -> Any:
    """`traits` are further fields of `Parameter`."""
    return Parameter(description, group, default, **traits)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@dataclass_transform(field_specifiers=(parameter,), eq_default=False)
class Parameters:
    """The checked values of the parameters that a subclass declares. They never change."""

    declared: ClassVar[dict[str, Parameter[Any, Any]]]
    signature: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.declared, shown = {}, []
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for name, annotation in inspect.get_annotations(cls).items():
            if annotation is KW_ONLY:
                kind = inspect.Parameter.KEYWORD_ONLY
                continue
            declared = cls.declared[name] = getattr(cls, name)
            declared.name, declared.types = name, get_args(annotation)
            delattr(cls, name)
            # talkpipe's reference pages read each description from here.
            described = Annotated[declared.types[0], declared.description]  # type: ignore[name-defined]
            shown.append(
                inspect.Parameter(name, kind, default=declared.default, annotation=described)
            )
        cls.signature = inspect.Signature(shown)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = self.signature.bind(*args, **kwargs).arguments
        self._given: dict[str, Any]
        object.__setattr__(self, "_given", given)
        for name, declared in self.declared.items():
            value = declared.check(given[name]) if name in given else declared.checked_default
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{name} cannot be changed. Make a new step.")

    @property
    def given(self) -> Mapping[str, Any]:
        """What the user set, as they wrote it."""
        return self._given

    def changed(self, **values: Any) -> Self:
        """A copy with these values filled in. They do not count as given."""
        other = copy.copy(self)
        for name, value in values.items():
            object.__setattr__(other, name, self.declared[name].check(value))
        return other

    def only(self, names: Collection[str]) -> Self:
        """A copy in which every other parameter has its default."""
        other = self.changed(**{n: p.default for n, p in self.declared.items() if n not in names})
        object.__setattr__(other, "_given", {n: v for n, v in self._given.items() if n in names})
        return other

    @classmethod
    def among(cls, allowed: Collection[str], owner: str, given: Mapping[str, Any]) -> Self:
        """For an interface that takes only some of the parameters."""
        for name in given.keys() - set(allowed):
            raise SetupError(unknown_name(f"{owner} parameter", name, allowed))
        return cls(**given)

    @classmethod
    def those(cls, wanted: Callable[[Parameter[Any, Any]], object]) -> list[str]:
        return [name for name, declared in cls.declared.items() if wanted(declared)]


def takes(
    declared: Callable[P, Made],
) -> Callable[[Callable[[Owner, Made], None]], Callable[Concatenate[Owner, P], None]]:
    """Gives an `__init__` the signature of a `Parameters` class, and hands it the instance."""

    def decorate(init: Callable[[Owner, Made], None]) -> Callable[Concatenate[Owner, P], None]:
        def __init__(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> None:
            init(self, declared(*args, **kwargs))

        signature = (get_origin(declared) or declared).signature  # type: ignore[union-attr]
        set_signature(__init__, *signature.parameters.values())
        return __init__

    return decorate


def set_signature(init: Any, *parameters: inspect.Parameter) -> None:
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    init.__signature__ = inspect.Signature([own, *parameters], return_annotation=None)
