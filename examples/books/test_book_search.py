import json

from book_search import QUESTION, search
from library_stand_in import library


def test_the_search_uses_the_key_from_the_dotenv_file(scripted_model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    scripted_model.call("books_search", q="Austen").say("Emma and Persuasion.")

    with library() as url:
        monkeypatch.setenv("books_URL", url)
        assert search(QUESTION, "scripted") == "Emma and Persuasion."

    [result] = scripted_model.tool_results
    assert [book["title"] for book in json.loads(result.text)] == ["Emma", "Persuasion"]
