"""The protocols, and the shapes of work that every contender is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    title: str
    model: str
    sdk: str


# Keyed by our `source`. The hosted models have prices, so cost accounting is part of the work.
PROTOCOLS = {
    "openai_chat": Protocol("OpenAI Chat Completions", "gpt-4o-mini", "openai"),
    "openai": Protocol("OpenAI Responses", "gpt-4o-mini", "openai"),
    "anthropic": Protocol("Anthropic Messages", "claude-sonnet-4-5", "anthropic"),
    "ollama": Protocol("Ollama", "llama3.2", "ollama"),
}


@dataclass(frozen=True)
class Workload:
    """Every turn but the last calls one tool."""

    in_flight: int
    seconds_per_call: float = 0
    tools: int = 1
    turns: int = 2
    default_protocols: tuple[str, ...] = ("openai_chat",)


WORKLOADS = {
    "throughput": Workload(512, seconds_per_call=0.25, default_protocols=tuple(PROTOCOLS)),
    # At 512 in flight nobody can pass 1,024 items a second. Here the library is the limit.
    "saturated": Workload(2048, seconds_per_call=0.25, default_protocols=tuple(PROTOCOLS)),
    "instant": Workload(32),
    "many-tools": Workload(32, tools=20, turns=6),
}
