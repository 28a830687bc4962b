import io

from terminal_chat import main

from talkpipe_agents import AgentChat


def test_it_streams_and_remembers(scripted_model, monkeypatch, capsys, tmp_path):
    memory = str(tmp_path / "chats.db")
    scripted_model.call("calculator", expression="6*7").say("It is 42.").say("Still 42.")
    for line in ("What is 6*7?\n", "And now?\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(line))
        main(["--source", "scripted", "--memory", memory])

    assert capsys.readouterr().out == "> [calculator: 42]\nIt is 42.\n> > Still 42.\n> "
    with AgentChat(source="scripted", memory=memory) as chat:
        assert len(chat.history("main")) == 6
