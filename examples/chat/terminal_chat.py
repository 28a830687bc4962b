"""A terminal chat that streams its answers and remembers the conversation. Ctrl-D ends it.

uv run --extra local python examples/chat/terminal_chat.py [--source ollama --model llama3.2]
"""

import argparse
import asyncio
import sys

from talkpipe_agents import AgentChat, AgentError, Outcome, events


def show(text):
    # A model's text must not be able to send the terminal control codes.
    print("".join(c for c in text if c.isprintable() or c in "\n\t"), end="", flush=True)


async def answer(chat, question, thread):
    async for event in chat.stream(question, thread_id=thread):
        match event:
            case events.TextDelta(text=text):
                show(text)
            case events.ToolFinished(result=result):
                show(f"[{result.name}: {result.text[:80]}]\n")
            case events.ModelRetry() | events.Reask():
                show("\n[trying again]\n")
            case Outcome():
                show(f"[stopped: {event.stop_reason}]\n" if event.capped else "\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", default="local")
    parser.add_argument("--model")
    parser.add_argument("--memory", default="chats.db")
    parser.add_argument("--thread", default="main")
    options = parser.parse_args(arguments)
    with AgentChat(
        options.model, options.source, tools=["calculator"], memory=options.memory
    ) as chat:
        show("> ")
        for line in sys.stdin:
            try:
                if line.strip():
                    asyncio.run(answer(chat, line.strip(), options.thread))
            except AgentError as error:
                print(error, file=sys.stderr)
            show("> ")


if __name__ == "__main__":
    main()
