"""Answer a question about books through an OpenAPI document, with a key from a dotenv file.

uv run --extra utcp --extra local python examples/books/book_search.py ["QUESTION"]
"""

import argparse
import os
from pathlib import Path

from library_stand_in import library

from talkpipe_agents import LLMAgent

QUESTION = "Which books by Jane Austen does the library have?"


def search(question, source="local", model=None):
    agent = LLMAgent(
        model,
        source,
        "Search the library's catalogue, then answer from what you found.",
        # Naming the manual grants its GET operations, so `books.withdraw` is out of reach.
        utcp=Path(__file__).with_name("utcp.json"),
        max_turns=4,
    )
    [answer] = agent([question])
    return answer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--source", default="local")
    parser.add_argument("--model")
    arguments = vars(parser.parse_args())
    with library() as url:
        os.environ["books_URL"] = url  # noqa: SIM112 - UTCP keeps the manual's spelling
        print(search(**arguments))
