"""The text of a file or a download. Each function raises `ValueError` with the reason."""

import codecs
import html
import re
import tempfile
from pathlib import Path

from talkpipe_agents.core.decoding import decode_text
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.shipped.isolated import JobFailed, TooCostly, run_isolated

MOST_TEXT_BYTES = 4_000_000
MOST_DOCUMENT_BYTES = 30_000_000
MOST_DOCUMENT_SECONDS = 20
DOCUMENT_SUFFIXES = (".pdf", ".docx")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
CUT_NOTE = f"\n[Cut: only the first {MOST_TEXT_BYTES // 10**6} MB were read.]"

_LAST_UTF8_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z")
_UNSEEN_TAGS = re.compile("script|style|template|svg")
# Without these, 10<sup>6</sup> would read as 106, and an old price would run into the new one.
_MARKS = {
    "sup": ("^(", ")"),
    "sub": ("_(", ")"),
    **dict.fromkeys(("del", "s", "strike"), ("~~", "~~")),
}
_BLOCK_TAGS = re.compile(
    "p|div|br|hr|li|d[dt]|tr|h[1-6]|title|pre|table|caption|blockquote|option|button|summary"
    "|header|footer|nav|main|section|article|aside|address|figcaption"
)


def most_bytes(suffix: str) -> int:
    return MOST_DOCUMENT_BYTES if suffix in DOCUMENT_SUFFIXES else MOST_TEXT_BYTES


def text_of(data: bytes, suffix: str, charset: str | None = None) -> str:
    """Pass one byte more than `most_bytes`, if there is one, so that the cut is noticed."""
    if suffix in DOCUMENT_SUFFIXES:
        return _document_text(data, suffix)
    was_cut = len(data) > MOST_TEXT_BYTES
    data = _cut_between_characters(data) if was_cut else data
    text = data.decode(charset, "replace").removeprefix("\ufeff") if charset else decode_text(data)
    if suffix in HTML_SUFFIXES:
        text = _html_text(text)
    return text.replace("\r\n", "\n").replace("\r", "\n") + CUT_NOTE * was_cut


def _cut_between_characters(data: bytes) -> bytes:
    data = data[:MOST_TEXT_BYTES]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "ignore").encode("utf-16")
    return data[:-4] + _LAST_UTF8_CHARACTER.sub(b"", data[-4:])


def _document_text(data: bytes, suffix: str) -> str:
    if len(data) > MOST_DOCUMENT_BYTES:
        raise ValueError(f"it is over {MOST_DOCUMENT_BYTES // 10**6} MB")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"document{suffix}")
        copy.write_bytes(data)
        try:
            text: str = run_isolated(
                "read_document", MOST_DOCUMENT_SECONDS, path=str(copy), most=MOST_TEXT_BYTES + 1
            )
        except TooCostly:
            raise ValueError("it takes too much time or memory") from None
        except JobFailed as error:
            reason = one_line(str(error).replace(str(copy), copy.name), 120)
            raise ValueError(f"it is damaged, locked or not a {suffix} file ({reason})") from None
    if not text.strip():
        raise ValueError("it holds no text, and may be a scan")
    return text[:MOST_TEXT_BYTES] + CUT_NOTE * (len(text) > MOST_TEXT_BYTES)


def _html_text(markup: str) -> str:
    from lxml import etree  # type: ignore[import-untyped]
    from talkpipe.data.html import htmlToText

    parser = etree.HTMLParser(target=_Flattener(), encoding="utf-8", huge_tree=True)
    # talkpipe's cleaning guesses at the main article, and drops facts that lie outside it.
    return htmlToText(etree.fromstring(f"{markup} ".encode(), parser), cleanText=False)


class _Flattener:
    """An lxml target that reduces a page to text and line breaks.

    On raw markup `htmlToText` runs table cells together, and can take quadratic time.
    """

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._unseen_depth = 0
        self._row_has_cell = False

    def start(self, tag: str, attributes: object) -> None:
        if self._unseen_depth or _UNSEEN_TAGS.fullmatch(tag):
            self._unseen_depth += 1
        elif tag in ("td", "th"):
            self._parts.append(" | " * self._row_has_cell)
            self._row_has_cell = True
        elif tag in _MARKS:
            self._parts.append(_MARKS[tag][0])
        elif _BLOCK_TAGS.fullmatch(tag):
            self._parts.append("<br>")
            self._row_has_cell &= tag != "tr"

    def end(self, tag: str) -> None:
        if self._unseen_depth:
            self._unseen_depth -= 1
        elif tag in _MARKS:
            self._parts.append(_MARKS[tag][1])
        elif _BLOCK_TAGS.fullmatch(tag):
            self._parts.append("<br>")

    def data(self, text: str) -> None:
        if not self._unseen_depth:
            self._parts.append(html.escape(text))

    def close(self) -> str:
        return re.sub(r"\s+", " ", "".join(self._parts))
