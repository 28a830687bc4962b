"""Questions, replies and tool results are all ordered Strands content blocks."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

if TYPE_CHECKING:  # `report` and `review` start without Strands
    from strands.types.content import ContentBlock, Message

Content = list["ContentBlock"]


class NativeTurn(TypedDict):
    """An assistant turn in its provider's own form, to be sent back as it came."""

    protocol: str
    model: str
    entries: list[dict[str, Any]]
    calls_changed: NotRequired[bool]
    """A call's id, name or arguments could not go back, so the blocks have the ones to send."""


def text_of(content: Iterable["ContentBlock"], separator: str = "") -> str:
    return separator.join([block["text"] for block in content if "text" in block])


def framed(content: Content, before: str, after: str) -> Content:
    """With this text joined to its two ends."""
    blocks = list(content)
    if before:
        blocks[:1] = _joined([{"text": before}, *blocks[:1]])
    if after:
        blocks[-1:] = _joined([*blocks[-1:], {"text": after}])
    return blocks


def _joined(blocks: Content) -> Content:
    return [{"text": text_of(blocks)}] if all("text" in block for block in blocks) else blocks


def is_signed(reasoning: Any) -> bool:
    """Whether its provider wants this reasoning back on the next call."""
    has_signature = "signature" in reasoning.get("reasoningText", ())
    return has_signature or "redactedContent" in reasoning or "providerData" in reasoning


def native_of(message: "Message") -> NativeTurn | None:
    return message["metadata"].get("custom", {}).get("native") if "metadata" in message else None


def set_native(message: "Message", native: NativeTurn | None) -> None:
    if native:
        message["metadata"] = {"custom": {"native": native}}
    else:
        message.pop("metadata", None)


def plain_message(message: "Message") -> "Message":
    return {"role": message["role"], "content": message["content"]}
