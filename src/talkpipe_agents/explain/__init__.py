"""What agent steps can reach and spend, found without running anything."""

from talkpipe_agents.explain.walk import explain_script, explain_step

__all__ = ["explain_script", "explain_step"]
