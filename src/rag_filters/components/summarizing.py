"""A summarizer component's settings, and the call into the summarizer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, StrictInt, model_validator

from rag_filters.checks import check_choice
from rag_filters.client import RemoteSummarizer
from rag_filters.components.base import Component
from rag_filters.models.hub import SUMMARIZER_FILE
from rag_filters.passages import Passage
from rag_filters.summarizing.hqfs.settings import LAYOUTS
from rag_filters.summarizing.results import Mode, Options, SummarySentence, Unsupported
from rag_filters.summarizing.summarizer import HQFSSummarizer


class SummarizerComponent(Component):
    """The settings of a summarizer component. `HQFSSummarizer` describes those that it shares."""

    load_options: ClassVar[tuple[str, ...]] = (*Component.load_options, "layout")

    layout: str | None = None
    mode: Mode = "abstractive"
    length: Literal["auto"] | StrictInt = "auto"
    unsupported: Unsupported = "drop"

    section_keys: list[str] = Field(default=["section", "header_path", "Header 1", "Header 2", "Header 3"])
    """The metadata that names the sections above a text, outermost first."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        Options(self.mode, self.length, self.unsupported)
        check_choice("layout", self.layout, None, *LAYOUTS)
        return self

    def warm_up(self) -> None:
        """Load the models that the mode needs ahead of the first request. With `base_url`, check the server."""
        summarizer = self._load()
        if self.mode == "abstractive" or self.base_url:
            summarizer.warm_up()

    def describe(self, metadata: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
        """A text's title and section names. Not part of the public API."""
        names: list[object] = []
        for key in self.section_keys:
            value = metadata.get(key)
            if key == "header_path" and isinstance(value, str):
                value = value.split("/")
            names += value if isinstance(value, list | tuple) else [value]
        return self._heading(metadata), tuple(str(name) for name in names if name not in (None, ""))

    def sentences(self, query: str | None, passages: list[Passage]) -> Iterator[SummarySentence]:
        """The answer, a sentence at a time. With no passages no model is loaded. Not part of the public API."""
        if not isinstance(query, str | None):
            raise TypeError(f"The query must be a string, got {type(query).__name__}.")
        options = Options(self.mode, self.length, self.unsupported)
        return self._load().stream(query, passages, options) if passages else iter(())

    def _load(self) -> HQFSSummarizer | RemoteSummarizer:
        server = self._server()
        return RemoteSummarizer(server) if server else self._cached(HQFSSummarizer.from_pretrained, SUMMARIZER_FILE)


def citation_records(number: int, sentence: SummarySentence, passages: Sequence[Passage]) -> list[dict[str, Any]]:
    """A sentence's citations as plain values. One with no source at all still gets a record, to carry its flag."""
    own = {"sentence": number, "text": sentence.text, "supported": sentence.supported}
    records = [own | asdict(one) | {"id": passages[one.index].id} for one in sentence.citations]
    return records or [own | dict.fromkeys(("index", "start", "end", "id"))]
