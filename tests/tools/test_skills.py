import pytest
from model_server import call

from talkpipe_agents import LLMAgent, SetupError

SKILL = (
    "---\nname: refunds\ndescription: How to handle café refunds.\n---\nRefund within 30 days.\n"
)


@pytest.fixture
def skills(tmp_path):
    folder = tmp_path / "skills" / "refunds"
    (folder / "references").mkdir(parents=True)
    (folder / "SKILL.md").write_text(SKILL)
    (folder / "references" / "rates.txt").write_text("10%")
    (folder / ".env").write_text("private")
    (folder.parent / "beside.txt").write_text("private")
    (folder / "link.txt").symlink_to(folder.parent / "beside.txt")
    return folder.parent


def test_a_skill_is_listed_loaded_once_and_its_files_can_be_read(server, skills):
    step = LLMAgent("m", "ollama", "Be kind.", skills=skills)
    (skills / "refunds" / "SKILL.md").unlink()
    server.plan(
        call("skills", skill_name="refunds"),
        call("read_skill_file", skill_name="refunds", path="references/rates.txt"),
        "ok",
    )
    step.run("q")
    seen = server.requests[-1]
    assert seen.system.startswith("Be kind.") and "How to handle café refunds." in seen.system
    assert "30 days" in seen.results[0] and seen.results[0].endswith("\nreferences/rates.txt")
    assert seen.results[1] == "10%"
    assert str(skills) not in str(seen.body)


@pytest.mark.parametrize("path", ["../beside.txt", "link.txt", ".env", "{skills}/beside.txt"])
def test_nothing_beside_a_skill_can_be_read(scripted_model, skills, path):
    scripted_model.call(
        "read_skill_file", skill_name="refunds", path=path.format(skills=skills)
    ).say("ok")
    LLMAgent(source="scripted", skills=[skills / "refunds"]).run("q")
    assert scripted_model.tool_results[0].status == "error"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_skill_as_windows_saves_it(server, skills, encoding):
    (skills / "refunds" / "SKILL.md").write_bytes(SKILL.replace("\n", "\r\n").encode(encoding))
    server.plan("ok")
    LLMAgent("m", "ollama", skills=skills).run("q")
    assert "café refunds.</description>" in server.requests[0].system


def test_a_missing_or_malformed_skill_is_an_error(scripted_model, skills):
    with pytest.raises(SetupError, match="does not exist"):
        LLMAgent(source="scripted", skills="nowhere")
    (skills / "broken").mkdir()
    (skills / "broken" / "SKILL.md").write_text("---\nname: broken\n---\n")
    with pytest.raises(SetupError, match=r"broken.SKILL\.md.*description"):
        LLMAgent(source="scripted", skills=skills)
