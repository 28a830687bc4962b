import os
import random
import sqlite3
from contextlib import closing, suppress

import docx
import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from talkpipe_agents import ToolError
from talkpipe_agents.core.stores import JOURNAL_ID
from talkpipe_agents.tools.shipped import documents, walking
from talkpipe_agents.tools.shipped.files import read_under

FORBIDDEN = [
    *("../outside.txt", "sub/../../outside.txt", "../root-twin/file.txt", "out-link"),
    *("up/outside.txt", "loop/../out-link", ".env", "sub/../.env", "env-link", ".git/config"),
    *("git-link/config", ".alias", "run.db", "run.db-wal", "run-link", "pipe", "a\0b"),
]


@pytest.fixture
def tree(root):
    secrets = ["../outside.txt", "../root-twin/file.txt", ".env", ".git/config", "run.db-wal"]
    with closing(sqlite3.connect(root / "run.db")) as journal:
        journal.execute(f"PRAGMA application_id = {JOURNAL_ID}")
    files = dict.fromkeys(secrets, "secret") | {"a.txt": "one\nTwo\n", "sub/b.md": "two"}
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    links = {"out-link": "../outside.txt", "up": "..", "loop": "loop", "env-link": ".env"}
    links |= {"git-link": ".git", ".alias": "a.txt", "run-link": "run.db", "sub/top": ".."}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    return root


def write_pdf(path, text):
    writer = PdfWriter()
    page = writer.add_blank_page(200, 200)
    font = DictionaryObject({NameObject("/BaseFont"): NameObject("/Helvetica")})
    fonts = DictionaryObject({NameObject("/F"): font})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    content = ContentStream(None, writer)
    content.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
    page.replace_contents(content)
    writer.write(path)


@pytest.mark.parametrize("path", FORBIDDEN)
def test_forbidden_paths_are_neither_read_nor_written(tree, refusal, path):
    for text in [refusal("read_file", path=path), refusal("write_file", path=path, text="x")]:
        assert "Call again" in text
        assert str(tree) not in text
    assert (tree / "../outside.txt").read_text() == (tree / ".env").read_text() == "secret"


def test_absolute_paths_work_only_inside_root(tree, answer, refusal):
    assert answer("read_file", path=str(tree / "sub/b.md")) == "two"
    assert "outside" in refusal("read_file", path=str(tree.parent / "outside.txt"))


def test_no_random_path_reaches_a_secret(tree):
    rng = random.Random(3)
    parts = ["..", "..", ".", "root", "sub", "top", "up", "loop", "out-link", "env-link", "a.txt"]
    texts = set()
    for _ in range(3000):
        with suppress(ToolError):
            texts.add(read_under(tree, "/".join(rng.choices(parts, k=rng.randint(1, 5)))))
    assert texts == {"one\nTwo\n"}


def test_root_may_itself_be_hidden(tree):
    assert read_under(tree / ".git", "config") == "secret"


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({}, "a.txt sub/"),
        ({"directory": "/"}, "a.txt sub/"),
        ({"pattern": "**/*"}, "a.txt sub/ sub/b.md sub/top/"),
        ({"pattern": "**/*.{MD,txt}"}, "a.txt sub/b.md"),
        ({"pattern": "*/*.md"}, "sub/b.md"),
        ({"directory": "sub", "pattern": "*.md"}, "sub/b.md"),
    ],
)
def test_listing_shows_only_what_may_be_read(tree, answer, arguments, paths):
    assert answer("list_files", **arguments).split() == paths.split()


def test_globs_and_directories_stay_inside(tree, answer, refusal):
    for pattern in [".*", ".git/*", "up/*", "git-link/*", "{..,up}/*"]:
        assert answer("list_files", pattern=pattern).startswith("No files match")
    assert "inside" in refusal("list_files", pattern="../*")
    for directory in ["..", "up", ".git", "git-link", "missing", "pipe"]:
        refusal("list_files", directory=directory)
        refusal("search_files", pattern="secret", directory=directory)


def test_search_gives_path_and_line(tree, answer, refusal):
    assert answer("search_files", pattern="two") == "a.txt:2: Two\nsub/b.md:1: two"
    assert answer("search_files", pattern="t.o", file_glob="*.md") == "sub/b.md:1: two"
    assert answer("search_files", pattern="two", directory="a.txt") == "a.txt:2: Two"
    assert answer("search_files", pattern="secret|SQLite") == "No matches."
    assert "backslash" in refusal("search_files", pattern="(")


def test_search_shows_the_match_in_a_long_line_and_names_what_it_skipped(root, answer):
    (root / "long.txt").write_text("x" * 5000 + "needle" + "y" * 5000)
    (root / "photo.png").write_bytes(bytes(range(256)))
    found, skipped = answer("search_files", pattern="needle").splitlines()
    assert "xneedley" in found
    assert len(found) < 250
    assert "photo.png" in skipped


def test_every_cap_says_so(root, answer, monkeypatch):
    for number in range(501):
        (root / f"{number}.txt").write_text("hit")
    assert "Only the first 500" in answer("list_files")
    assert "Only the first 100" in answer("search_files", pattern="hit")
    monkeypatch.setattr(walking, "MOST_ENTRIES", 10)
    assert "Stopped early" in answer("list_files")
    assert "Stopped early" in answer("search_files", pattern="miss")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_is_cut_between_characters(root, encoding):
    (root / "long.txt").write_text("ab" + "😀" * 1_100_000, encoding=encoding)
    text = read_under(root, "long.txt")
    assert text.startswith("ab😀")
    assert text.endswith("😀" + documents.CUT_NOTE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_reads_what_windows_saves(root, answer, encoding):
    (root / "prices.csv").write_bytes("café;5 €\r\n".encode(encoding))
    assert answer("read_file", path="prices.csv") == "café;5 €\n"


def test_html_keeps_its_cells_apart_and_drops_its_code(root, answer):
    page = "<H1>Café</H1><script>x<1</script><table><tr><td>1<td>2<tr><td>3<td>4</table>a &lt;b&gt;"
    (root / "page.HTML").write_bytes(page.encode("cp1252"))
    assert answer("read_file", path="page.HTML") == "Café\n1 | 2\n3 | 4\na <b>"


@pytest.mark.parametrize("filler", ["<", "<b> </b>", "<div>", "&nbsp;"])
def test_awkward_html_is_still_read(root, filler):
    (root / "page.html").write_text(f"start {filler * 200_000} end")
    assert read_under(root, "page.html").endswith("end")


def test_reads_and_searches_documents(root, answer):
    write_pdf(root / "invoice.pdf", "Total 42")
    document = docx.Document()
    document.add_paragraph("Prices")
    left, right = document.add_table(1, 2).rows[0].cells
    left.text, right.text = "tea", "3"
    document.save(root / "prices.docx")
    assert answer("read_file", path="prices.docx") == "Prices\n\ntea | 3"
    assert answer("search_files", pattern="total", file_glob="*.pdf") == "invoice.pdf:1: Total 42"


def test_unreadable_files_name_the_cause(root, answer, refusal):
    (root / "broken.pdf").write_text("not a PDF")
    (root / "empty.txt").touch()
    (root / "empty.html").touch()
    assert "damaged" in refusal("read_file", path="broken.pdf")
    assert "does not exist" in refusal("read_file", path="missing.txt")
    assert "a folder" in refusal("read_file", path=".")
    assert answer("read_file", path="empty.txt") == answer("read_file", path="empty.html")


def test_writing_makes_folders_and_keeps_the_mode(root, answer):
    answer("write_file", path="new/plan.txt", text="old")
    (root / "new/plan.txt").chmod(0o640)
    answer("write_file", path="new/plan.txt", text="né")
    assert (root / "new/plan.txt").read_bytes() == "né".encode()
    assert (root / "new/plan.txt").stat().st_mode & 0o777 == 0o640


def test_a_failed_write_keeps_the_old_content(root, refusal, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (root / "plan.txt").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space" in refusal("write_file", path="plan.txt", text="new")
    assert [path.read_text() for path in root.iterdir()] == ["old"]


def test_html_does_not_run_numbers_together(root, answer):
    (root / "a.html").write_text("10<sup>6</sup> at <del>30</del><ins>20</ins>")
    assert answer("read_file", path="a.html") == "10^(6) at ~~30~~20"


def test_search_finds_accents_however_they_are_stored(root, answer):
    (root / "a.txt").write_text("cafe\u0301")
    assert answer("search_files", pattern="caf\u00e9") == "a.txt:1: caf\u00e9"
