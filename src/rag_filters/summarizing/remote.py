"""A summarizer that runs in `rag-filters serve`. It loads no model."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from rag_filters.passages import OpaquePassage, Passage
from rag_filters.remote import Server
from rag_filters.summarizing.results import Citation, Options, SummarySentence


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
