"""Running the same calls on this checkout and on an earlier one, each in a process of its own.

As a script it answers JSON requests from standard input, through the public API alone.
"""

import hashlib
import inspect
import json
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).parents[1]
Call = dict[str, Any]


def run_calls(checkout: Path, calls: Sequence[Call], cache_folder: Path | None) -> list[Call]:
    """Each call's result. They are kept under a digest of the checkout's package, so a killed run resumes."""
    digest = hashlib.sha256(json.dumps(calls).encode())
    for path in sorted((checkout / "src").rglob("*")):
        digest.update(path.read_bytes() if path.is_file() and path.suffix != ".pyc" else b"")
    saved = cache_folder and cache_folder / f"{digest.hexdigest()[:32]}.json"
    if saved and saved.exists():
        return json.loads(saved.read_bytes())
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps(calls).encode(),
        stdout=subprocess.PIPE,
        env=environment,
        check=True,
    )
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_bytes(done.stdout)
    return json.loads(done.stdout)


def _results(calls: Sequence[Call]) -> Iterator[Call]:
    from langchain_core.documents import Document

    from rag_filters import HQFSSummarizer, Passage
    from rag_filters.langchain import CrossAttentionDocumentCompressor, HQFSChain

    summarizer = cache(HQFSSummarizer.from_pretrained)
    for call in calls:
        start, result = time.process_time(), {}
        if call["kind"] == "check":
            asked = {"query": call["query"]} if "query" in inspect.signature(summarizer().check).parameters else {}
            passages = [Passage(text, title) for title, text in call["sources"]]
            result["sentences"] = [
                (one.text, one.supported) for one in summarizer().check(call["answer"], passages, **asked).sentences
            ]
        elif call["kind"] == "summary":
            passages = [Passage(doc["text"], doc["title"], section=tuple(doc["section"])) for doc in call["docs"]]
            summary = summarizer().summarize(passages, call["query"], mode=call["mode"])
            result["text"] = summary.text if summary.answered else ""
        else:
            documents = [
                Document(doc["text"], metadata={key: doc[key] for key in ("title", "section", "source") if key in doc})
                for doc in call["docs"]
            ]
            step = HQFSChain() if call["kind"] == "answer" else CrossAttentionDocumentCompressor()
            found = step.invoke({"input": call["query"], "context": documents})
            result["text"] = found["answer"] if found.get("answered") else ""
        yield result | {
            "seconds": time.process_time() - start,
            "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    json.dump(list(_results(json.load(sys.stdin))), sys.stdout)
