"""Calling `rag-filters serve`, with a timeout and bounded retries."""

import json
import operator
import os
import random
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

import httpx

from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Candidate, Cut, Selection, Verdict
from rag_filters.passages import OpaquePassage, Passage
from rag_filters.summarizing.results import Citation, Options, SummarySentence

TOKEN_VARIABLE = "RAG_FILTERS_API_KEY"

# The waits before each further attempt, in seconds.
_WAITS = (0.2, 0.8, 2.0)


@cache
def _client(process: int) -> httpx.Client:
    """Connections are reused within a process, and never across a fork."""
    return httpx.Client()


@dataclass(frozen=True)
class Server:
    """Where the server is, its token, and how many seconds an attempt may take."""

    base_url: str
    api_key: str | None = field(repr=False)
    timeout: float

    def ask(self, verb: str, route: str, body: object, expected: str) -> dict[str, Any]:
        """A route's answer, which must have the `expected` key. Its warnings are given here."""
        url = f"{self.base_url.rstrip('/')}/{route}"
        response = self._send(verb, url, body)
        try:
            answer = dict(response.json())
        except (TypeError, ValueError):
            answer = {}
        if response.is_success and expected in answer:
            for note in answer.get("warnings", ()):
                warnings.warn(note, stacklevel=3)
            return answer
        cause = answer.get("message", "It does not look like `rag-filters serve`.")
        kind = {400: ValueError, 413: ValueError, 401: PermissionError}.get(response.status_code, ConnectionError)
        raise kind(f"{_shown(url)} answered {response.status_code}. {cause}")

    def _send(self, verb: str, url: str, body: object) -> httpx.Response:
        """Try again after a lost connection, a full queue or a dying replica.

        A timeout is final: the server is busy, and asking again would add to its load.
        """
        # Escaped to ASCII, so that a lone surrogate in a document survives.
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        )
        waits = iter(_WAITS)
        while True:
            wait = next(waits, None)
            try:
                response = _client(os.getpid()).request(
                    verb, url, content=content, headers=headers, timeout=self.timeout
                )
                if wait is None or not (response.is_server_error or response.status_code == 429):
                    return response
            except httpx.TimeoutException as error:
                raise TimeoutError(f"{_shown(url)} gave no answer in {self.timeout:g} seconds.") from error
            except httpx.TransportError as error:
                if wait is None:
                    raise ConnectionError(f"{_shown(url)} cannot be reached ({type(error).__name__}).") from error
            time.sleep(wait * random.uniform(0.5, 1))


def _shown(url: str) -> str:
    """An address without the password that it may hold."""
    return str(httpx.URL(url).copy_with(username=None, password=None))


@dataclass(frozen=True)
class RemoteFilter:
    """Stands in for `CrossAttentionFilter`."""

    server: Server

    @property
    def method(self) -> str:
        """The scorer that the server runs when there is a query."""
        return str(self.server.ask("GET", "health", None, "method")["method"])

    def filter(
        self,
        query: str | None,
        passages: Sequence[Passage],
        *,
        pinned: Iterable[int] = (),
        tokenizer: object = None,
        **options: Any,
    ) -> FilterResult:
        """Like `CrossAttentionFilter.filter`, with the server's verdicts, and its warnings given here."""
        if tokenizer is not None:
            raise ValueError(
                "A tokenizer cannot be sent to a server, which counts max_tokens with its own. Leave it out."
            )
        selection, pins = Selection(**options), set(map(operator.index, pinned))
        documents = [None if isinstance(p, OpaquePassage) else {"text": p.text, "title": p.heading} for p in passages]
        # An option at its default is left out, since an older server may not know it.
        given = {name: value for name, value in options.items() if value != getattr(Selection(), name)}
        body = {"query": query, "documents": documents, **given, **({"pinned": sorted(pins)} if pins else {})}
        answer = self.server.ask("POST", "filter", body, "threshold")
        rows = sorted([*answer["kept"], *answer["dropped"]], key=lambda row: row["index"])
        scored = tuple(
            ScoredPassage(row["index"], passage, row["score"], row["raw_score"], row["scored"])
            for passage, row in zip(passages, rows, strict=True)
        )
        kept = {row["index"]: tuple(map(tuple, row.get("spans", ()))) for row in answer["kept"]}
        candidates = tuple(Candidate((Cut(kept.get(index, ())),), index in pins) for index in range(len(rows)))
        # An older server gives no reasons, and its verdicts follow from its scores.
        verdicts = tuple(
            Verdict(index in kept, row["reason"], kept.get(index, ()))
            for index, row in enumerate(rows)
            if "reason" in row
        )
        chance = answer.get("answerability")
        return FilterResult(scored, answer["threshold"], selection, chance, _candidates=candidates, _given=verdicts)


@dataclass(frozen=True)
class RemoteSummarizer:
    """Stands in for `HQFSSummarizer`. The sentences arrive together."""

    server: Server

    def warm_up(self) -> None:
        """Check that the server is up."""
        self.server.ask("GET", "health", None, "method")

    def stream(self, query: str | None, passages: list[Passage], options: Options) -> Iterator[SummarySentence]:
        """Like `HQFSSummarizer.stream`."""
        documents = [None if isinstance(passage, OpaquePassage) else asdict(passage) for passage in passages]
        body = {"query": query, "documents": documents, **asdict(options)}
        for row in self.server.ask("POST", "summarize", body, "sentences")["sentences"]:
            yield SummarySentence(row["text"], row["supported"], tuple(Citation(**one) for one in row["citations"]))
