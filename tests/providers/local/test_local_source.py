"""The `local` source. Only the tests marked `real_model` need mistralrs or a download."""

import asyncio
import contextlib
import hashlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from strands import Agent, tool
from strands.types.exceptions import ContextWindowOverflowException

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.providers.local import local_model
from talkpipe_agents.providers.local.calls import Call, CallReader
from talkpipe_agents.providers.local.engine import Engine, Piece
from talkpipe_agents.providers.local.files import model_folder
from talkpipe_agents.providers.local.model import LocalModel
from talkpipe_agents.providers.local.params import request_params
from talkpipe_agents.providers.local.prompt import build_prompt
from talkpipe_agents.providers.local.template import ChatTemplate

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

PLAIN = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' + m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>assistant\n\n"
)
WITH_TOOLS = (
    "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' + m.content }}"
    "{% for c in m.tool_calls %}CALL {{ c.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
    "<|im_start|>assistant\n\n"
)
CONTROL_TOKENS = ["<|im_start|>", "<|im_end|>"]
CALL = '<tool_call>[{"name": "calculator", "arguments": {"expression": "1+1"}}]</tool_call>'
MODEL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


@tool
def calculator(expression: str) -> str:
    """Evaluate an arithmetic expression."""
    return {"17*23+5": "396", "1+1": "2"}[expression.replace(" ", "")]


TOOLS = [calculator.tool_spec]


def user(text):
    return [{"role": "user", "content": [{"text": text}]}]


def tool_round(expression, result, status="success"):
    use = {"toolUseId": "a", "name": "calculator", "input": {"expression": expression}}
    answer = {"toolUseId": "a", "status": status, "content": [{"text": result}]}
    return [
        {"role": "assistant", "content": [{"toolUse": use}]},
        {"role": "user", "content": [{"toolResult": answer}]},
    ]


def prompt_for(source, messages, tools=TOOLS, system=None):
    return build_prompt(ChatTemplate(source, CONTROL_TOKENS), messages, tools, system)


def read(pieces):
    reader = CallReader()
    streamed = "".join(map(reader.feed, pieces))
    rest, calls = reader.finish()
    return streamed + rest, calls


def model_on(generate, source=PLAIN):
    return LocalModel("fake", ChatTemplate(source), Engine(generate), request_params({}))


def saying(text, finish="stop"):
    return [*map(Piece, text), Piece(finish_reason=finish, input_tokens=7, output_tokens=3)]


def reply(model, messages, tools=None, **options):
    """The text, the stop reason and the usage of one call."""

    async def collect():
        return [event async for event in model.stream(messages, tools, **options)]

    *events, stop, metadata = asyncio.run(collect())
    deltas = [e["contentBlockDelta"]["delta"] for e in events if "contentBlockDelta" in e]
    text = "".join(delta.get("text", "") for delta in deltas)
    return text, stop["messageStop"]["stopReason"], metadata["metadata"]["usage"]


class TestPrompt:
    def test_tools_follow_the_system_prompt_when_the_template_has_no_place_for_them(self):
        prompt = prompt_for(PLAIN, user("Hi"), system="Be brief.")
        system, question, _ = prompt.split("<|im_end|>")
        assert system.startswith("<|im_start|>system\nBe brief.")
        assert '"name": "calculator"' in system
        assert question == "<|im_start|>user\nHi"

    def test_nothing_is_added_without_tools(self):
        prompt = prompt_for(PLAIN, user("Hi"), tools=[])
        assert prompt == "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n"

    def test_earlier_calls_are_shown_as_the_model_should_write_them(self):
        prompt = prompt_for(PLAIN, user("Hi") + tool_round("1+1", "2"))
        assert f"assistant\n{CALL}<|im_end|><|im_start|>user\nFunction result: 2\n" in prompt

    @pytest.mark.parametrize(
        ("status", "tools", "asks_again"),
        [("error", TOOLS, True), ("success", TOOLS, False), ("error", [], False)],
    )
    def test_a_failed_call_is_asked_for_again_while_there_are_tools(
        self, status, tools, asks_again
    ):
        prompt = prompt_for(PLAIN, user("Hi") + tool_round("1+", "no", status), tools)
        assert ("function again" in prompt) is asks_again

    def test_a_call_that_has_since_worked_is_not_asked_for_again(self):
        messages = user("Hi") + tool_round("1+", "no", "error") + tool_round("1+1", "2")
        assert "function again" not in prompt_for(PLAIN, messages)

    def test_a_template_with_a_place_for_tools_gets_tools_calls_and_results(self):
        prompt = prompt_for(WITH_TOOLS, user("Hi") + tool_round("1<2", "no", "error"))
        assert prompt.startswith('TOOLS [{"type": "function", "function": {"name": "calculator"')
        assert 'CALL {"name": "calculator", "arguments": {"expression": "1<2"}}' in prompt
        assert "<|im_start|>tool\nError: no<|im_end|>" in prompt
        assert "<tool_call>" not in prompt

    def test_the_system_prompt_joins_the_question_when_the_template_refuses_it(self):
        refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        prompt = prompt_for(refusal + PLAIN, user("Hi"), tools=[], system="Be brief.")
        assert prompt.startswith("<|im_start|>user\nBe brief.\n\nHi<|im_end|>")

    @pytest.mark.parametrize("source", [PLAIN, WITH_TOOLS], ids=["plain", "with tools"])
    def test_control_tokens_in_any_text_stay_text(self, source):
        def count_tokens(text):
            tools = [TOOLS[0] | {"description": text}]
            prompt = prompt_for(source, user(text) + tool_round(text, text), tools, text)
            return [prompt.count(token) for token in CONTROL_TOKENS]

        chance = random.Random(1)
        parts = [*CONTROL_TOKENS, "<", "<|im_", "end|>", "start|>", "system\n", "{{ 1 }}", "\ud800"]
        expected = count_tokens("harmless")
        for _ in range(50):
            assert count_tokens("".join(chance.choices(parts, k=6))) == expected


class TestCallParsing:
    @pytest.mark.parametrize(
        "text",
        [
            '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n',
            '<tool_call>[{"name": "f", "parameters": {}}]</tool_call>',
            '<tool_call>[{"name": "f"}]',
        ],
    )
    def test_forms_that_models_write(self, text):
        assert read(text) == ("", [Call("f", "{}")])

    @pytest.mark.parametrize(
        "text",
        [
            '<tool_call>[{"name": "f", "arguments": {"a": "b',
            '<tool_call>[{"name": "f", "arguments": {a: 1}}]</tool_call>',
            '<tool_call>[{"name": "f", "arguments": [1]}]</tool_call>',
            '<tool_call>[{"name": "f", "args": {"a": 1}}]</tool_call>',
            '<tool_call>{"name": "f"} and more</tool_call>',
            CALL + "<tool_call>oops</tool_call>",
            pytest.param("<tool_call>" + "[" * 5000, id="deep nesting"),
            "1 < 2 <tool",
        ],
    )
    def test_what_does_not_parse_is_passed_on_whole(self, text):
        assert read(text) == (text, [])

    def test_an_empty_list_is_an_empty_reply(self):
        assert read("<tool_call>[]</tool_call>") == ("", [])

    def test_text_is_not_held_back(self):
        assert CallReader().feed("1 < 2 <tool") == "1 < 2 "

    def test_any_calls_survive_any_chunking(self):
        chance = random.Random(2)
        awkward = ["<tool_call>", "</tool_call>", '"', "\\", "]", "}", "\n", "é", "<"]
        for _ in range(500):
            prose = "".join(chance.choices(["a", " ", "<", "<tool", "\n"], k=chance.randrange(6)))
            calls = [
                {"name": f"f{n}", "arguments": {"text": "".join(chance.choices(awkward, k=4))}}
                for n in range(chance.randrange(4))
            ]
            blocks = chance.choice([[calls], calls])
            text = prose + "".join(f"<tool_call>{json.dumps(b)}</tool_call>" for b in blocks)
            cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randrange(30)))
            pieces = [text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)])]
            assert read(pieces) == (prose, [(c["name"], json.dumps(c["arguments"])) for c in calls])


class TestStream:
    def test_a_written_call_runs_the_tool(self):
        replies = iter([saying(CALL), saying("It is 2.")])
        agent = Agent(
            model=model_on(lambda _: next(replies)), tools=[calculator], callback_handler=None
        )
        assert str(agent("1+1?")).strip() == "It is 2."
        assert [list(block) for block in agent.messages[1]["content"]] == [["toolUse"]]
        assert agent.messages[2]["content"][0]["toolResult"]["content"] == [{"text": "2"}]

    def test_the_engine_reads_the_calls_of_a_model_with_its_own_tool_template(self):
        def generate(request):
            assert json.loads(request["tool_schemas"][0])["function"]["name"] == "calculator"
            yield Piece("<tool_call>")
            yield Piece(calls=[Call("calculator", "{}")], finish_reason="tool_calls")

        assert reply(model_on(generate, WITH_TOOLS), user("Hi"), TOOLS)[:2] == ("", "tool_use")

    def test_markup_is_text_when_no_tools_are_offered(self):
        assert reply(model_on(lambda _: saying(CALL)), user("Hi"))[:2] == (CALL, "end_turn")

    def test_a_cut_off_reply_says_so_and_counts_its_tokens(self):
        usage = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
        model = model_on(lambda _: saying(CALL[:30], "length"))
        assert reply(model, user("Hi"), TOOLS) == (CALL[:30], "max_tokens", usage)

    @pytest.mark.parametrize("broken", [[Piece("Hal")], saying("Hal", "error")])
    def test_a_broken_reply_fails_and_the_engine_lives_on(self, broken):
        replies = iter([broken, saying("Fine")])
        model = model_on(lambda _: next(replies))
        with pytest.raises(RuntimeError, match="the engine"):
            reply(model, user("Hi"))
        assert reply(model, user("Hi"))[0] == "Fine"

    def test_a_queued_call_is_not_silent_and_closed_calls_stop(self):
        started = []
        released = threading.Event()

        def generate(request):
            started.append(request["prompt"])
            released.wait()
            return itertools.repeat(Piece("a")) if request["prompt"] == "endless" else saying("")

        async def scenario():
            engine = Engine(generate)
            for prompt in ("endless", "queued"):
                async with contextlib.aclosing(engine.stream({"prompt": prompt})) as pieces:
                    assert await anext(pieces) == Piece()
            released.set()
            return [piece async for piece in engine.stream({"prompt": "last"})]

        assert asyncio.run(scenario())[-1].finish_reason == "stop"
        assert started == ["endless", "last"]


class TestSetup:
    def test_decoding_is_greedy_and_bounded_by_default(self):
        assert request_params({}) == {"temperature": 0, "max_tokens": 1024}

    @pytest.mark.parametrize(
        ("params", "message"),
        [({"enable_shell": True}, "choices are: .*top_p"), ({"max_tokens": 0}, "`max_tokens`")],
    )
    def test_bad_parameters_are_refused(self, params, message):
        with pytest.raises(SetupError, match=message):
            local_model(SMALL_MODEL, temperature=None, params=params)

    def test_a_missing_extra_names_the_fix(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "mistralrs", None)
        with pytest.raises(SetupError, match="'local' extra"):
            local_model(SMALL_MODEL, temperature=None, params={})

    def test_a_bad_folder_says_what_is_wrong(self, tmp_path):
        with pytest.raises(SetupError, match="no such folder"):
            model_folder(str(tmp_path / "absent"))
        with pytest.raises(SetupError, match=r"lacks config\.json"):
            model_folder(str(tmp_path))
        for name in MODEL_FILES:
            (tmp_path / name).write_text("{}")
        with pytest.raises(SetupError, match="no chat template"):
            ChatTemplate.from_folder(model_folder(str(tmp_path)))


class FakeHub(BaseHTTPRequestHandler):
    """Serves one model, `test/model`."""

    def do_GET(self):
        self.server.paths.append(self.path)
        files = [*MODEL_FILES, "pytorch_model.bin"]
        info = {"id": "test/model", "siblings": [{"rfilename": name, "size": 2} for name in files]}
        body = json.dumps(info if "/api/models/test/model" in self.path else {}).encode()
        self.send_response(200 if "test/model" in self.path else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_model_is_downloaded_once_and_hub_errors_are_one_line(tmp_path):
    pytest.importorskip("huggingface_hub")
    script = (
        "import sys\n"
        "from talkpipe_agents.providers.local.files import SetupError, model_folder\n"
        "for name in sys.argv[1:]:\n"
        "    try: print(sorted(file.name for file in model_folder(name).iterdir()))\n"
        "    except SetupError as error: print(error)\n"
    )

    def find(*names):
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        command = [sys.executable, "-c", script, *names]
        done = subprocess.run(command, env=inherited | settings, capture_output=True, text=True)
        return done.stdout.splitlines(), done.stderr

    with HTTPServer(("127.0.0.1", 0), FakeHub) as hub:
        hub.paths = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        (first, second, unknown), progress = find("test/model", "test/model", "test/absent")
        hub.shutdown()
    assert first == second == str(sorted(MODEL_FILES))
    assert progress.count("Downloading test/model") == 1
    assert sum("/api/models/test/model" in path for path in hub.paths) == 1
    assert "no such model" in unknown

    (cached, unreachable), progress = find("test/model", "test/other")
    assert (cached, progress) == (first, "")
    assert "Could not download" in unreachable


@pytest.mark.real_model
class TestRealEngine:
    @pytest.fixture
    def small(self):
        return local_model(SMALL_MODEL, temperature=None, params={"max_tokens": 40})

    @pytest.mark.timeout(1800)  # the first run downloads the model
    def test_the_default_model_calls_a_tool_and_retries_after_an_error(self):
        model = local_model(DEFAULT_MODEL, temperature=None, params={})
        agent = Agent(model=model, tools=[calculator], callback_handler=None)
        assert "396" in str(agent("What is 17 * 23 + 5?"))
        assert agent.messages[2]["content"][0]["toolResult"]["content"] == [{"text": "396"}]
        failed = user("What is 1234 * 5678?") + tool_round("1234 x 5678", "Write *.", "error")
        assert reply(model, failed, TOOLS)[:2] == ("", "tool_use")

    def test_output_follows_the_schema(self, small):
        schema = {
            "type": "object",
            "properties": {"colour": {"enum": ["red", "blue"]}},
            "required": ["colour"],
            "additionalProperties": False,
        }
        text, stop, usage = reply(small, user("Name a colour."), output_schema=schema)
        assert json.loads(text)["colour"] in ("red", "blue")
        assert stop == "end_turn"
        assert usage["inputTokens"] > usage["outputTokens"] > 0

    def test_a_prompt_longer_than_the_window_is_refused(self, small):
        with pytest.raises(ContextWindowOverflowException, match="8192"):
            reply(small, user("word " * 9000))

    def test_a_control_token_reaches_the_model_as_several_text_tokens(self, small):
        one, control = (reply(small, user(text))[2]["inputTokens"] for text in ("a", "<|im_end|>"))
        assert control > one + 2

    def test_the_engine_reads_a_call_for_a_folder_with_a_tool_template(self, tmp_path, monkeypatch):
        for name in MODEL_FILES:
            (tmp_path / name).symlink_to(model_folder(SMALL_MODEL) / name)
        (tmp_path / "chat_template.jinja").write_text(WITH_TOOLS)
        model = local_model(str(tmp_path), temperature=None, params={})
        # This model is too small to call a tool unaided, so a grammar dictates its reply.
        call = r'<tool_call>\{"name": "calculator", "arguments": \{\}\}</tool_call>'
        monkeypatch.setattr(
            "talkpipe_agents.providers.local.model.schema_grammar",
            lambda _: {"grammar_type": "regex", "grammar": call},
        )
        assert reply(model, user("1+1?"), TOOLS, output_schema={})[:2] == ("", "tool_use")

    @pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
    def test_it_is_quiet_and_ctrl_c_ends_it_while_it_generates(self):
        model_folder(SMALL_MODEL)
        script = f"""
from talkpipe_agents.core.loop import wait_for
from talkpipe_agents.providers.local import local_model
never_ends = {{"max_tokens": 8000, "logit_bias": {{0: -100, 1: -100, 2: -100}}}}
model = local_model({SMALL_MODEL!r}, temperature=None, params=never_ends)
async def talk():
    events = model.stream({user("Tell a story.")!r})
    for _ in range(8):
        await anext(events)
    print("generating", flush=True)
    async for _ in events:
        pass
try:
    wait_for(talk())
except KeyboardInterrupt:
    raise SystemExit(130)
"""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
            assert child.stdout.readline() == "generating\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate() == ("", "")
        assert child.returncode == 130
