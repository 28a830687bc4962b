"""A place for the model to reason between calls."""


async def think(thought: str) -> str:
    """Think a step through before you act. This fetches nothing and changes nothing.

    Args:
        thought: Your reasoning.
    """
    return "Noted. Go on."
