"""Everything that shapes an agent's answers. A journal reuses none from another shape."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from talkpipe_agents.core.secrets import is_secret_name
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.runner.grants import Grants
from talkpipe_agents.tools.tool import Tool


def fingerprint_of(spec: AgentSpec, grants: Grants) -> dict[str, Any]:
    """All but the tools of outside sources, which only an open source can list."""
    return {
        "source": "openai" if spec.source == "openai_responses" else spec.source,
        "model": spec.model,
        "temperature": spec.temperature,
        "model_params": digest(_without_secrets(spec.model_params)),
        "system_prompt": digest(spec.system_prompt),
        "tools": tool_digests(grants.tools),
        "bind": sorted(spec.bind),
        "skills": grants.skills.digest() if grants.skills else None,
        "output_format": digest(grants.output.schema if grants.output else None),
        "tool_search": [spec.tool_search, spec.max_tools_per_search],
        "tool sources": [sorted(source.name for source in grants.sources), sorted(grants.patterns)],
    }


def tool_digests(tools: Iterable[Tool]) -> dict[str, str]:
    return {
        tool.label: digest([tool.description, tool.schema, *filter(None, [tool.shape])])
        for tool in tools
    }


def digest(value: Any) -> str:
    text = json.dumps(
        to_jsonable_python(value, fallback=lambda odd: type(odd).__name__), sort_keys=True
    )
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A new key changes no answer."""
    return {
        name: _without_secrets(value) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if not is_secret_name(name)
    }
