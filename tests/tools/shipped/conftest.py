import pytest

from talkpipe_agents import LLMAgent


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def use(scripted_model, root):
    """Has the model call one tool through the real loop, and returns what the model is sent."""

    def use(tool, allow_hosts=None, **arguments):
        scripted_model.call(tool, **arguments).say("done")
        LLMAgent(
            source="scripted",
            tools=[tool],
            root=root,
            allow_hosts=allow_hosts,
            max_tool_result_chars=0,
        ).run("question")
        return scripted_model.tool_results[-1]

    return use


@pytest.fixture
def answer(use):
    def answer(tool, **arguments):
        result = use(tool, **arguments)
        assert result.status == "success", result.text
        return result.text

    return answer


@pytest.fixture
def refusal(use):
    def refusal(tool, **arguments):
        result = use(tool, **arguments)
        assert result.status == "error", result.text
        return result.text

    return refusal
