"""What tests in several folders need."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
WIRE_SOURCES = ["ollama", "openai", "openai_chat", "anthropic"]
KEY = "sk-test-0123456789abcdef"


def settings_for(source, model="test-model"):
    return {"source": source, "model": f"openai/{model}" if source == "litellm" else model}
