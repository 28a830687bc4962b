"""One item's line to everything that its run shares."""

from typing import Any

from talkpipe_agents.batch.allowance import Allowance, Share
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.core.job import Supervisor
from talkpipe_agents.core.reply import Usage


class ItemSupervisor:
    def __init__(
        self,
        allowances: list[Allowance],
        pacer: Pacer,
        counts_dollars: bool,
        outer: Supervisor | None,
    ) -> None:
        self.counts_dollars = counts_dollars or (outer is not None and outer.counts_dollars)
        self._shares = [(allowance, Share()) for allowance in allowances]
        self._pacer = pacer
        self._outer = outer

    async def reserve(self, estimate: Usage) -> Any:
        ticket: dict[str, Any] = {"prompt": estimate.input_tokens, "shares": []}
        try:
            for allowance, share in self._shares:
                ticket["shares"].append(await allowance.reserve(share, estimate))
            ticket["paced"] = await self._pacer.wait(estimate.input_tokens)
            if self._outer:
                ticket["outer"] = await self._outer.reserve(estimate)
        except BaseException:
            await self.settle(ticket, None)
            raise
        return ticket

    async def settle(self, ticket: Any, usage: Usage | None, pause: float = 0) -> None:
        for (allowance, share), reserved in zip(self._shares, ticket["shares"], strict=False):
            allowance.settle(share, reserved, usage)
        if "paced" in ticket:
            self._pacer.settle(
                ticket["prompt"], ticket["paced"], usage.total_tokens if usage else None
            )
        if pause:
            self._pacer.pause(pause)
        if self._outer and "outer" in ticket:
            await self._outer.settle(ticket["outer"], usage, pause)

    def release(self) -> None:
        for allowance, share in self._shares:
            allowance.release(share)
