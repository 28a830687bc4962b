"""From the parameters as given to those that an agent runs with."""

import re

from talkpipe.util.config import get_config
from talkpipe.util.constants import DEFAULT_LLM_TIMEOUT, LLM_TIMEOUT

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.text import without_credentials
from talkpipe_agents.providers.model import Model
from talkpipe_agents.providers.registry import choose_model
from talkpipe_agents.runner.runner import no_price


def agent_spec(given: Spec) -> Spec:
    """With talkpipe's configured defaults filled in, and its settings checked together."""
    source, model = choose_model(given.source, given.model)
    spec = given.changed(source=source, model=model)
    if spec.given.get("timeout") is None:
        spec = spec.changed(timeout=get_config().get(LLM_TIMEOUT, DEFAULT_LLM_TIMEOUT))
    if spec.prices and not {"input", "output"} <= spec.prices.keys():
        raise SetupError("prices needs both 'input' and 'output', in dollars per million tokens.")
    _check_together(spec)
    return spec


def _check_together(spec: Spec) -> None:
    """Refuses settings that are each fine alone."""
    if spec.multi_turn and (spec.concurrency > 1 or spec.cluster):
        other = "cluster" if spec.cluster else "concurrency"
        raise SetupError(f"multi_turn takes items one after another. Leave out `{other}`.")
    if spec.cluster and not re.fullmatch(r"local|auto|\S+:\d+/?|ray://\S+", spec.cluster):
        raise SetupError(
            f"Bad value for cluster='{without_credentials(spec.cluster)}': expected 'local', "
            "'auto' or a Ray address such as host:6379."
        )
    for name, is_set, needs, has in (
        ("replay", spec.replay, "journal", spec.journal),
        ("approver", spec.approver, "approve", spec.approve),
        ("workers", spec.workers, "cluster", spec.cluster),
    ):
        if is_set and not has:
            raise SetupError(f"`{name}` does nothing without `{needs}`. Set that too.")
    if spec.budget_usd and Model(spec).prices.look_up() is None:
        raise no_price(spec)
