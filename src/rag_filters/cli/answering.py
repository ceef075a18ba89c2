"""The commands that answer from documents, or check an answer."""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.flags import add_document_paths, given_documents
from rag_filters.console.printing import check_output, print_json, print_line, printable, progress_bar, write_page
from rag_filters.filtering.scoring import Progress
from rag_filters.passages import Passage
from rag_filters.summarizing.hqfs.inputs import LAYOUTS
from rag_filters.summarizing.results import (
    MODES,
    UNSUPPORTED,
    Options,
    Stream,
    Summary,
    check_answer,
    check_no_answer_text,
)

_MIN_WINDOWS_FOR_BAR = 20


def add_summarize_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `summarize`."""
    parser.add_argument("query", metavar="QUERY", help='the question or request, or "" for a general summary')
    add_document_paths(parser)
    parser.add_argument(
        "--mode", choices=MODES, default="auto", help="auto quotes for a question, and writes for a summary"
    )
    parser.add_argument(
        "--length", type=_parse_length, default="auto", metavar="N", help="about N tokens (default: auto)"
    )
    parser.add_argument(
        "--unsupported", choices=UNSUPPORTED, default="mark", help="flag keeps a written sentence that has no support"
    )
    parser.add_argument("--no-answer-text", metavar="TEXT", help="what to say when the documents do not answer")
    parser.add_argument("--layout", choices=LAYOUTS, help="the generator's input (default: the model's)")
    add_output_options(parser)
    flags.add_pretrained_options(parser)
    flags.add_hardware_options(parser)


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Declare the output formats that `show` reads."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a page with the sources highlighted")


def run_summarize(arguments: argparse.Namespace) -> None:
    """Answer a query from documents, with a source for every sentence."""
    options = Options(arguments.mode, arguments.length, arguments.unsupported)
    if not arguments.paths and len(arguments.query) < 200 and arguments.query and Path(arguments.query).is_file():
        raise ValueError(f'The first argument is the query. For a general summary: summarize "" {arguments.query}')
    passages = sources(arguments)
    check_no_answer_text(arguments.no_answer_text)
    summary = Stream(iter(())).summary((), arguments.no_answer_text)
    if passages:
        summarizer = flags.load_summarizer(arguments, arguments.layout)
        with _reading_progress() as on_progress:
            extras = {"no_answer_text": arguments.no_answer_text, "on_progress": on_progress}
            summary = summarizer.summarize(passages, arguments.query, **asdict(options), **extras)
    show(summary, passages, arguments.query or "Summary", arguments)


def sources(arguments: argparse.Namespace) -> list[Passage]:
    """Read the documents, and give each an id. Refuse an `--html` file that would overwrite one of them."""
    if arguments.html:
        check_output(arguments.html, arguments.paths)
    return [replace(passage, id=passage.id or source) for source, passage in given_documents(arguments)]


def show(summary: Summary, passages: list[Passage], title: str, arguments: argparse.Namespace) -> None:
    """Print a summary, and write it as an HTML page too if `--html` is set."""
    if arguments.html:
        write_page(arguments.html, title, summary._repr_html_())
    (_print_json if arguments.json else _print_text)(summary, passages)


@contextmanager
def _reading_progress() -> Iterator[Progress]:
    """Yield a progress callback, whose bar appears only if the filter has many windows to read."""
    with ExitStack() as stack:
        bar = progress_bar()
        task = bar.add_task("Reading")

        def on_progress(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if total >= _MIN_WINDOWS_FOR_BAR and not bar.live.is_started:
                stack.enter_context(bar)
                stack.callback(bar.update, task, completed=total)

        yield on_progress


def _parse_length(value: str) -> int | str:
    return int(value) if value.isdecimal() else value


def _print_json(summary: Summary, passages: list[Passage]) -> None:
    sentences = [asdict(sentence) for sentence in summary.sentences]
    for citation in (row for sentence in sentences for row in sentence["citations"]):
        citation |= {"source": passages[citation["index"]].id, "title": passages[citation["index"]].name or None}
    outcome = {name: getattr(summary, name) for name in ("text", "answered", "reason", "supported")}
    print_json(outcome | {"dropped": list(map(asdict, summary.dropped)), "sentences": sentences})


def _print_text(summary: Summary, passages: list[Passage]) -> None:
    cited = list(dict.fromkeys(citation for sentence in summary.sentences for citation in sentence.citations))
    for sentence in summary.sentences:
        marks = [f"[{cited.index(c) + 1}]" for c in sentence.citations] + ["(unsupported)"] * (not sentence.supported)
        # After multi-line text, such as a command, the marks get their own line so that they are not copied with it.
        text = ("\n" if "\n" in sentence.text else " ").join([sentence.text.replace("\r\n", "\n"), " ".join(marks)])
        sys.stdout.write(re.sub(r"[^ \t\n]+", lambda word: printable(word[0]), text) + "\n")
    print_line("" if summary.sentences else summary.text)
    for number, citation in enumerate(cited, 1):
        print_line(f"[{number}] {passages[citation.index].id}, characters {citation.start}-{citation.end}")


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `check`."""
    parser.add_argument("answer", metavar="ANSWER", help="the text to check, or - to read it from standard input")
    flags.add_document_paths(parser)
    parser.add_argument("--query", help="the question that it answers")
    add_output_options(parser)
    flags.add_pretrained_options(parser)
    flags.add_hardware_options(parser)


def run_check(arguments: argparse.Namespace) -> None:
    """Check any answer against documents, and give each sentence its sources and its verdict."""
    if arguments.answer == "-" and "-" in (arguments.paths or "-"):
        raise ValueError("The answer is on standard input, so name the documents' files.")
    answer, passages = sys.stdin.read() if arguments.answer == "-" else arguments.answer, sources(arguments)
    check_answer(answer, passages)
    summarizer = flags.load_summarizer(arguments)
    show(summarizer.check(answer, passages, query=arguments.query), passages, "Check", arguments)
