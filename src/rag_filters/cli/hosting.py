"""The commands that host the models."""

import argparse
import socket
import warnings
from dataclasses import fields, replace
from functools import partial
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

from rag_filters.checks import check_number
from rag_filters.client import TOKEN_VARIABLE
from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters.serving.batching import switch_threads_often
from rag_filters.serving.limits import Limits, server_token
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters.summarizing.summarizer import HQFSSummarizer


def add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `serve`."""
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: %(default)s)")
    parser.add_argument("--api-key", help=f"the bearer token that clients must send (default: ${TOKEN_VARIABLE})")
    parser.add_argument("--summarizer", metavar="MODEL", default="base", help="loaded when first asked (default: base)")
    meanings = ("the largest body, in bytes", "the most tokens in a request", "the most requests in each queue")
    for limit, meaning in zip(fields(Limits), meanings, strict=True):
        flag = f"--{limit.name.replace('_', '-')}"
        parser.add_argument(flag, type=int, metavar="N", default=limit.default, help=f"{meaning} (%(default)s)")
    flags.add_model_options(parser)


def run_serve(arguments: argparse.Namespace) -> None:
    """Filter and summarize for many apps over HTTP, from one process."""
    limits = Limits(**{limit.name: getattr(arguments, limit.name) for limit in fields(Limits)})
    check_number("--port", arguments.port, 0, 65535)
    token = server_token(arguments.api_key)
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise OSError("Serving needs its extra: pip install 'rag-filters[serve]'")
    StoredSummarizer.open(arguments.summarizer, flags.hub(arguments))  # Fail early on a wrong name.

    import uvicorn

    from rag_filters.serving.app import HeaderTimeoutProtocol, create_app

    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    # Bound first, so that a port in use is reported before the model loads.
    with socket.create_server((arguments.host, arguments.port), family=family) as listener:
        host, port, *_ = listener.getsockname()
        if not token and not ip_address(host).is_loopback:
            warnings.warn(f"Anyone who can reach {host} may use this server. Set ${TOKEN_VARIABLE}.", stacklevel=1)
        summarizer = partial(HQFSSummarizer.from_pretrained, arguments.summarizer, **flags.placement(arguments))
        app = create_app(flags.load_filter(arguments), limits, token, summarizer)
        switch_threads_often()
        print_line(f"Serving {arguments.model} at http://{f'[{host}]' if ':' in host else host}:{port}")
        uvicorn.Server(uvicorn.Config(app, http=HeaderTimeoutProtocol, log_level="warning")).run([listener])


def add_download_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `download`."""
    parser.add_argument("--to", metavar="DIR", type=Path, help="write one whole folder, to pass as the model")
    parser.add_argument("--summarizer", action="store_true", help="the model is a summarizer, not a filter")
    flags.add_pretrained_options(parser)


def run_download(arguments: argparse.Namespace) -> None:
    """Fetch everything that a model needs, so that it then runs with no network."""
    (_download_summarizer if arguments.summarizer else _download_filter)(arguments)


def _download_summarizer(arguments: argparse.Namespace) -> None:
    hub = flags.hub(arguments)
    stored = StoredSummarizer.open(arguments.model, hub, arguments.revision).bundled(hub)
    if arguments.to:
        stored.save(arguments.to)
        print_line(f"Saved {arguments.model} and its base models to {arguments.to}. Pass that folder as the model.")
    else:
        print_line(f"The summarizer {arguments.model} now runs with no network.")


def _download_filter(arguments: argparse.Namespace) -> None:
    stored = StoredFilter.open(arguments.model, flags.hub(arguments), arguments.revision)
    if arguments.to:
        replace(stored, bundled=True).save(arguments.to)
        print_line(f"Saved {arguments.model} and its base model to {arguments.to}. Pass that folder as the model.")
    else:
        print_line(f"{arguments.model} now runs with no network. Its base model is in {stored.base_folder}.")
