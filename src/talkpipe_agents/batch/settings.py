"""From a face's parameters to the frozen spec."""

import re
from collections.abc import Mapping
from typing import Any

from talkpipe.util.config import get_config
from talkpipe.util.constants import DEFAULT_LLM_TIMEOUT, LLM_TIMEOUT

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.spec import AgentSpec, Limits, RunSpec
from talkpipe_agents.core.text import without_credentials
from talkpipe_agents.providers.prices import pricer_for
from talkpipe_agents.providers.registry import choose_model, source_for
from talkpipe_agents.runner.runner import no_price


def agent_spec(parameters: Mapping[str, Any]) -> AgentSpec:
    source, model = choose_model(parameters.get("source"), parameters.get("model"))
    timeout = parameters.get("timeout")
    if timeout is None:
        timeout = get_config().get(LLM_TIMEOUT, DEFAULT_LLM_TIMEOUT)
    limits = Limits.pick({**parameters, "timeout": timeout})
    spec = AgentSpec.pick({**parameters, "source": source, "model": model, "limits": limits})
    if spec.prices and not {"input", "output"} <= spec.prices.keys():
        raise SetupError("prices needs both 'input' and 'output', in dollars per million tokens.")
    return spec


def check_together(spec: AgentSpec, run: RunSpec) -> None:
    """Refuses settings that are each fine alone."""
    if run.multi_turn and (run.concurrency > 1 or run.cluster):
        other = "cluster" if run.cluster else "concurrency"
        raise SetupError(f"multi_turn takes items one after another. Leave out `{other}`.")
    if run.cluster and not re.fullmatch(r"local|auto|\S+:\d+/?|ray://\S+", run.cluster):
        raise SetupError(
            f"Bad value for cluster='{without_credentials(run.cluster)}': expected 'local', 'auto' "
            "or a Ray address such as host:6379."
        )
    for name, is_set, needs, has in (
        ("replay", run.replay, "journal", run.journal),
        ("approver", run.approver, "approve", spec.approve),
        ("workers", run.workers, "cluster", run.cluster),
    ):
        if is_set and not has:
            raise SetupError(f"`{name}` does nothing without `{needs}`. Set that too.")
    if run.budget_usd and pricer_for(spec, source_for(spec).free) is None:
        raise no_price(spec)
