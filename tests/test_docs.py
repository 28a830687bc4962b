"""Runs the examples of the README and the docs, page by page, in an empty folder.

A `python` block is run. A block after `<!-- file: NAME -->` is saved under that name. A
`chatterlang` block is run, and an `sh` block's `chatterlang_script` and `talkpipe-agents` commands
too. Every model call goes to a loopback server, whose model answers without using a tool.
"""

import json
import os
import re
import shlex
import sys
import types

import pytest
import talkpipe
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)^```", re.S | re.M)
COMMANDS = ("chatterlang_script", "talkpipe-agents")


def answer(seen):
    """Text, or the simplest value that fits the schema which the step asked for."""
    if "fits this schema: " not in seen.system:
        return "An answer."
    return json.dumps(sample(json.loads(seen.system.partition("fits this schema: ")[2])))


def sample(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: sample(part) for name, part in schema["properties"].items()}
    return {"string": "text", "integer": 1, "number": 1.0, "boolean": False, "array": []}[
        schema["type"]
    ]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.ray] * (page.stem == "ray")) for page in PAGES],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, server, command, configure, monkeypatch, tmp_path):
    server.respond = answer
    configure(
        PYTHONPATH=str(tmp_path),
        TALKPIPE_DEFAULT_MODEL_SOURCE="ollama",
        TALKPIPE_DEFAULT_MODEL_NAME="m",
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, language, code in BLOCK.findall(page.read_text()):
        if name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(code)
            if os.path.basename(name).startswith("test_"):
                assert "passed" in command("pytest", "-q", name, check=True).stdout
        elif language == "python":
            exec(compile(code, page.name, "exec"), module.__dict__)
        elif language == "chatterlang":
            list(talkpipe.compile(code)())
        elif language == "sh" and 'source="local"' not in code:  # real_model tests cover `local`
            for words in commands_in(code):
                done = command(*words)
                assert done.returncode == 0, done.stderr


def commands_in(code):
    pending = ""
    for line in code.replace("\\\n", " ").splitlines():
        pending += line + "\n"
        if pending.count("'") % 2 == 0:
            words, pending = shlex.split(pending, comments=True), ""
            yield from (words[index:] for index, word in enumerate(words) if word in COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_published_schema_is_the_real_one():
    from talkpipe_agents.journal.schema import JOURNAL

    assert JOURNAL.schema.strip() in (ROOT / "docs" / "journal.md").read_text()
