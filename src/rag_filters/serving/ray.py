"""The same application on Ray Serve. A config file names `build` as its `import_path`."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from inspect import signature
from typing import Any

try:
    from ray import serve
except ImportError as error:
    raise ImportError("Ray Serve needs its extra: pip install 'rag-filters[ray]'") from error

from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.serving.app import create_app
from rag_filters.serving.batching import switch_threads_often
from rag_filters.serving.limits import Limits, server_token
from rag_filters.summarizing.summarizer import HQFSSummarizer


def build(args: Mapping[str, Any]) -> Any:
    """Make the application. `args` holds the arguments of `from_pretrained`, the limits and a `summarizer`."""
    load_args = dict(args)
    shared = {
        name: args[name] for name in ("device", "dtype", "cache_dir", "local_files_only", "token") if name in args
    }
    summarizer = partial(HQFSSummarizer.from_pretrained, load_args.pop("summarizer", "base"), **shared)
    limits = Limits(**{limit.name: load_args.pop(limit.name) for limit in fields(Limits) if limit.name in load_args})
    signature(CrossAttentionFilter.from_pretrained).bind(**load_args)
    token = server_token()

    def replica() -> Any:
        switch_threads_often()
        return create_app(CrossAttentionFilter.from_pretrained(**load_args), limits, token, summarizer)

    # Ray hands a replica five requests at a time by default, which would cap its batches, and its queue has no
    # limit. A replica has two queues of its own, each of `max_queue` requests.
    options: dict[str, Any] = {"max_ongoing_requests": 2 * limits.max_queue, "max_queued_requests": limits.max_queue}
    return serve.deployment(name="filter", **options)(serve.ingress(replica)()).bind()
