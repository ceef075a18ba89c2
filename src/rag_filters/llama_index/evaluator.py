"""The check as a LlamaIndex evaluator."""

import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.response.schema import Response
from llama_index.core.evaluation import BaseEvaluator, EvaluationResult

from rag_filters.components.summarizing import SummarizerComponent, citation_records
from rag_filters.llama_index.nodes import as_passage
from rag_filters.models.process import in_thread
from rag_filters.passages import Passage, as_passages


class SupportEvaluator(BaseEvaluator):
    """Checks any query engine's response against its source nodes, with no LLM.

    A result passes if every sentence is supported. Its `score` is the lowest of theirs, and its `feedback` is a JSON
    list of each sentence's verdict and citations.
    """

    def __init__(self, **options: Any) -> None:
        """Take the loading options of `HQFSSynthesizer`. No model is loaded yet."""
        self._component = SummarizerComponent(**options)

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> EvaluationResult:
        """Check a response's text against the contexts."""
        if contexts is None:
            raise ValueError("contexts must be the texts that the response should rest on.")
        return await in_thread(self._result, query, response, as_passages(contexts))

    async def aevaluate_response(
        self, query: str | None = None, response: Response | None = None, **kwargs: Any
    ) -> EvaluationResult:
        """Check a response against its source nodes, with their titles and sections."""
        if response is None:
            raise ValueError("response must be a query engine's response.")
        passages = [as_passage(item.node, self._component) for item in response.source_nodes]
        return await in_thread(
            lambda: self._result(
                query, response.response if isinstance(response, Response) else str(response), passages
            )
        )

    def evaluate_response(
        self, query: str | None = None, response: Response | None = None, **kwargs: Any
    ) -> EvaluationResult:
        """Like `aevaluate_response`."""
        return asyncio_run(self.aevaluate_response(query, response))  # type: ignore[no-any-return]

    def _result(self, query: str | None, response: str | None, passages: list[Passage]) -> EvaluationResult:
        inputs: dict[str, Any] = {"query": query, "response": response, "contexts": [p.text for p in passages]}
        if not (summary := self._component._checked(response or "", passages, query)):
            return EvaluationResult(**inputs, invalid_result=True, invalid_reason="The response is blank.")
        records = citation_records(summary, passages)
        score = min(sentence.score for sentence in summary.sentences)
        return EvaluationResult(**inputs, passing=summary.supported, score=score, feedback=json.dumps(records))

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        if prompts_dict:
            raise ValueError("SupportEvaluator has no prompts to update.")
