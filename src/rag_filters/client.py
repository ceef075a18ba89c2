"""Calling `rag-filters serve`, with a timeout and bounded retries."""

import json
import operator
import os
import random
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import MAXYEAR
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from ipaddress import ip_address
from typing import Any

import httpx

from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Candidate, Cut, Selection, Verdict
from rag_filters.passages import Citation, OpaquePassage, Passage
from rag_filters.summarizing.results import Mode, Options, Reason, Stream, SummarySentence

TOKEN_VARIABLE = "RAG_FILTERS_API_KEY"

# The wait before each retry, in seconds.
_WAITS = (0.2, 0.8, 2.0)


class _ServerTimeoutError(TimeoutError, ConnectionError):
    """The server, or a proxy in front of it, gave up waiting. Every other bad status is a ConnectionError too."""


_ERRORS = {400: ValueError, 401: PermissionError, 408: _ServerTimeoutError, 413: ValueError, 504: _ServerTimeoutError}


@cache
def _client(process: int, direct: bool) -> httpx.Client:
    """One client for each process, so that connections never cross a fork. With `direct`, it uses no proxy."""
    return httpx.Client(transport=httpx.HTTPTransport() if direct else None)


@dataclass(frozen=True)
class Server:
    """Where the server is, its token, and how many seconds an attempt may take."""

    base_url: str
    api_key: str | None = field(repr=False)
    timeout: float

    def ask(self, verb: str, route: str, body: object, expected: str) -> dict[str, Any]:
        """Call a route, and issue its warnings. The JSON response must have the `expected` key."""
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
        status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".rstrip()
        cause = answer.get("message") or _describe_foreign_response(response)
        raise _ERRORS.get(response.status_code, ConnectionError)(f"{_redact(url)} answered {status}. {cause}")

    def _send(self, verb: str, url: str, body: object) -> httpx.Response:
        """Send a request, and retry after a lost connection, a full queue or a dying replica.

        A timeout, ours or a proxy's, is not retried: the server is busy, and a retry would add to its load. Nor is a
        response whose `Retry-After` would keep the caller waiting for longer than `timeout` in all.
        """
        # Escaped to ASCII, so that a lone surrogate in a document survives.
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        )
        client = _client(os.getpid(), _is_local(httpx.URL(url).host))
        waits, time_left = iter(_WAITS), self.timeout
        while True:
            wait, retry_after = next(waits, None), 0.0
            try:
                response = client.request(verb, url, content=content, headers=headers, timeout=self.timeout)
                transient = response.status_code == 429 or (response.is_server_error and response.status_code != 504)
                if wait is None or not transient or (retry_after := _retry_after(response)) > time_left:
                    return response
            except httpx.TimeoutException as error:
                raise TimeoutError(f"{_redact(url)} gave no answer in {self.timeout:g} seconds.") from error
            except httpx.TransportError as error:
                if wait is None:
                    raise ConnectionError(f"{_redact(url)} cannot be reached ({type(error).__name__}).") from error
            time_left -= retry_after
            # Jitter keeps clients that were refused together from coming back together.
            time.sleep(retry_after + wait * random.uniform(0.5, 1))


def _is_local(host: str) -> bool:
    """Whether a host is this machine, which a proxy would mistake for its own machine."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback or address.is_unspecified


def _retry_after(response: httpx.Response) -> float:
    """The seconds to wait, from a `Retry-After` header that holds a number or a date."""
    header = response.headers.get("retry-after", "")
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return max(mktime_tz(date) - time.time(), 0) if date and date[0] <= MAXYEAR else 0


def _describe_foreign_response(response: httpx.Response) -> str:
    """The error message for a response that is not from our server, such as a proxy's or Ray's."""
    if response.status_code < 400 or response.status_code in (404, 405):
        return "It does not look like `rag-filters serve`."
    text = "" if "html" in response.headers.get("content-type", "") else response.text.strip()
    return f"It said {text[:200]!r}." if text else "It gave no cause."


def _redact(url: str) -> str:
    """The URL without any user name or password."""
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
        """Like `CrossAttentionFilter.filter`, with the server's verdicts, and its warnings issued locally."""
        if tokenizer is not None:
            raise ValueError(
                "A tokenizer cannot be sent to a server, which counts max_tokens with its own. Leave it out."
            )
        selection, pins = Selection(**options), set(map(operator.index, pinned))
        documents = [None if isinstance(p, OpaquePassage) else {"text": p.text, "title": p.heading} for p in passages]
        body = {"query": query, "documents": documents, **options, **({"pinned": sorted(pins)} if pins else {})}
        answer = self.server.ask("POST", "filter", body, "threshold")
        rows = sorted([*answer["kept"], *answer["dropped"]], key=lambda row: row["index"])
        scored = tuple(
            ScoredPassage(row["index"], passage, row["score"], row["raw_score"], row["scored"])
            for passage, row in zip(passages, rows, strict=True)
        )
        kept = {row["index"]: tuple(map(tuple, row.get("spans", ()))) for row in answer["kept"]}
        candidates = tuple(Candidate((Cut(kept.get(index, ())),), index in pins) for index in range(len(rows)))
        verdicts = tuple(Verdict(index in kept, row["reason"], kept.get(index, ())) for index, row in enumerate(rows))
        chance = answer["answerability"]
        return FilterResult(scored, answer["threshold"], selection, chance, _candidates=candidates, _given=verdicts)


@dataclass(frozen=True)
class RemoteSummarizer:
    """Stands in for `HQFSSummarizer`. The sentences arrive together."""

    server: Server

    def warm_up(self, mode: Mode = "auto") -> None:
        """Check that the server is up."""
        self.server.ask("GET", "health", None, "method")

    def stream(self, query: str | None, passages: list[Passage], options: Options) -> Stream:
        """Like `HQFSSummarizer.stream`."""
        return self._ask("summarize", {"query": query, **asdict(options)}, passages)

    def verdicts(self, answer: str, passages: list[Passage], query: str | None, start: int = 0) -> Stream:
        """Like `HQFSSummarizer.verdicts`."""
        return self._ask("check", {"answer": answer, "query": query, "start": start}, passages)

    def _ask(self, route: str, body: dict[str, Any], passages: list[Passage]) -> Stream:
        documents = [None if isinstance(passage, OpaquePassage) else asdict(passage) for passage in passages]
        answer = self.server.ask("POST", route, body | {"documents": documents}, "sentences")
        declined: Reason = "unreadable" if answer["reason"] == "unreadable" else "no_answer"
        return Stream(map(_sentence, answer["sentences"]), declined, list(map(_sentence, answer["dropped"])))


def _sentence(row: dict[str, Any]) -> SummarySentence:
    citations, doubted = tuple(Citation(**cited) for cited in row["citations"]), tuple(map(tuple, row["doubted"]))
    return replace(SummarySentence(**row), citations=citations, doubted=doubted)
