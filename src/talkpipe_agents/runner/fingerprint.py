"""Everything that shapes an agent's answers. A journal reuses none after a change to it."""

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from talkpipe_agents.core.digest import digest
from talkpipe_agents.core.secrets import is_secret_name
from talkpipe_agents.core.spec import Spec, StepParameters
from talkpipe_agents.core.text import as_text
from talkpipe_agents.runner.grants import Grants
from talkpipe_agents.tools.tool import Tool

SHAPING = StepParameters.those(lambda parameter: parameter.shapes_answer)


def answer_settings(spec: Spec, grants: Grants) -> dict[str, Any]:
    """All but the tools of outside sources, which only an open source can list.

    A setting at its default is left out, so that a new parameter changes no fingerprint.
    """
    # For these, what counts is what the value stands for.
    meant = {
        "source": "openai" if spec.source == "openai_responses" else spec.source,
        "model_params": _without_secrets(spec.model_params),
        "tools": {t.label: [t.description, t.schema, t.settings] for t in grants.tools},
        "bind": sorted(spec.bind),
        "skills": grants.skills.digest() if grants.skills else None,
        "output_format": grants.output.schema if grants.output else None,
        "root": [str(grants.root), str(spec.root)] if grants.uses_root else None,
        "allow_hosts": None if spec.allow_hosts is None else [sorted(spec.allow_hosts)],
        "deps": _deps_fingerprint(spec.deps),
    }
    settings: dict[str, Any] = {name: value for name, value in meant.items() if value}
    for name in SHAPING:
        if name not in meant and getattr(spec, name) != spec.declared[name].checked_default:
            settings[name] = getattr(spec, name)
    if grants.sources:
        names = sorted(source.name for source in grants.sources)
        settings["tool sources"] = [names, sorted(grants.patterns)]
    return settings


def _deps_fingerprint(deps: Any) -> Any:
    """Any other object may change as it is used, so it counts only by what it says of itself."""
    if isinstance(deps, str | int | PurePath):
        return [str(deps)]
    said = (
        deps.get("fingerprint") if isinstance(deps, Mapping) else getattr(deps, "fingerprint", None)
    )
    return None if said is None else [as_text(said() if callable(said) else said)]


def outside_digests(tools: Iterable[Tool]) -> dict[str, str]:
    return {tool.label: digest([tool.description, tool.schema]) for tool in tools if tool.alias}


def _without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A new key changes no answer."""
    return {
        name: _without_secrets(value) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if not is_secret_name(name)
    }
