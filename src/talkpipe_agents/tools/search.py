"""Finds the granted tools that suit a question, so that a model need not read a whole catalogue."""

import functools
import importlib.util
import logging
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import bm25s
import numpy as np
import Stemmer
from numpy.typing import NDArray
from strands.types.tools import ToolSpec

from talkpipe_agents.core.errors import SetupError, missing_extra
from talkpipe_agents.core.text import describe, one_line

Scores = NDArray[np.floating[Any]]

# bm25s switches its own logger to DEBUG, which would get past the application's level.
logging.getLogger("bm25s").setLevel(logging.NOTSET)

_EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
_EMBEDDING_WEIGHT = 0.7
_MOST_QUERY_CHARS = 4000
_WORD = re.compile(r"[^\W_]{2,}")
# Chinese, Japanese and Thai have no spaces, so each two characters count as a word.
_UNSPACED_PAIR = re.compile("(?=([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}))")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS)


class ToolIndex:
    """Built once per run, which blocks."""

    def __init__(self, specs: Sequence[ToolSpec], hybrid: bool) -> None:
        self.hybrid = hybrid
        self._names = [spec["name"] for spec in specs]
        self._stemmer = Stemmer.Stemmer("english")
        self._stemming = threading.Lock()
        summaries = [f"{_spaced(spec['name'])}: {spec['description']}" for spec in specs]
        details = [" ".join(_schema_words(spec["inputSchema"]["json"])) for spec in specs]
        texts = [f"{summary} {detail}" for summary, detail in zip(summaries, details, strict=True)]
        # Scored on the whole text alone, a tool with a long schema would never be found by name.
        self._keywords = [self._index(texts), self._index(summaries)]
        self._vectors = _embed(texts) if hybrid else None

    def best(self, query: str, count: int) -> list[str]:
        query = query[:_MOST_QUERY_CHARS]
        terms = self._terms(query)
        scores = np.zeros(len(self._names))
        for index in self._keywords if terms else ():
            scores = np.maximum(scores, index.get_scores(terms))
        if self._vectors is not None:
            likeness = _scaled(self._vectors @ _embed([query])[0])
            scores = _EMBEDDING_WEIGHT * likeness + (1 - _EMBEDDING_WEIGHT) * _scaled(scores)
        matching = np.flatnonzero(scores > 0)
        if len(matching) > count:
            cut = np.partition(scores[matching], -count)[-count]
            matching = matching[scores[matching] >= cut]
        ranked = matching[np.argsort(-scores[matching], kind="stable")][:count]
        return [self._names[index] for index in ranked]

    def _index(self, texts: list[str]) -> Any:
        index = bm25s.BM25()
        index.index([self._terms(text) or [""] for text in texts], show_progress=False)
        return index

    def _terms(self, text: str) -> list[str]:
        text = _spaced(text).lower()
        words = [word for word in _WORD.findall(text) if word not in _STOP_WORDS]
        words += () if text.isascii() else _UNSPACED_PAIR.findall(text)
        with self._stemming:  # a stemmer is not thread-safe
            return list(self._stemmer.stemWords(words))


def _spaced(text: str) -> str:
    return _CAMEL_HUMP.sub(" ", text).replace("_", " ")


def _schema_words(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield str(schema.get("description", ""))
        for name, part in schema.get("properties", {}).items():
            yield _spaced(name)
            yield from _schema_words(part)
        yield from _schema_words(schema.get("items"))


def _scaled(scores: Scores) -> Scores:
    spread = scores.max() - scores.min()
    return (scores - scores.min()) / spread if spread else np.ones_like(scores)


def _embed(texts: list[str]) -> Scores:
    # Each batch is padded to its longest text, so small batches are quicker.
    return np.array(list(_embedder().embed(texts, batch_size=8)))


@functools.cache
def _embedder() -> Any:
    if importlib.util.find_spec("fastembed") is None:
        raise missing_extra("search", 'tool_search="hybrid"')
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import constants

    if all(model["model"] != _EMBEDDING_MODEL for model in TextEmbedding.list_supported_models()):
        source = ModelSource(hf=_EMBEDDING_MODEL)
        TextEmbedding.add_custom_model(_EMBEDDING_MODEL, PoolingType.MEAN, True, source, dim=384)
    try:
        return TextEmbedding(_EMBEDDING_MODEL, cache_dir=constants.HF_HUB_CACHE)
    except Exception as error:
        raise SetupError(
            f"Cannot load the embedding model {_EMBEDDING_MODEL} ({one_line(describe(error))}). "
            'Its first use needs to reach huggingface.co; or use tool_search="keyword".'
        ) from None
