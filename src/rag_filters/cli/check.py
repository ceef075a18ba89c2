"""Check any answer against documents, and give each sentence its sources and its verdict."""

import argparse
import sys

from rag_filters.cli.summarize import add_output_options, show, sources
from rag_filters.console import flags
from rag_filters.summarizing.results import check_answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("answer", metavar="ANSWER", help="the text to check, or - to read it from standard input")
    flags.add_document_paths(parser)
    parser.add_argument("--query", help="the question that it answers")
    add_output_options(parser)
    flags.add_pretrained_options(parser)
    flags.add_hardware_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    if arguments.answer == "-" and "-" in (arguments.paths or "-"):
        raise ValueError("The answer is on standard input, so name the documents' files.")
    answer, passages = sys.stdin.read() if arguments.answer == "-" else arguments.answer, sources(arguments)
    check_answer(answer, passages)
    summarizer = flags.load_summarizer(arguments)
    show(summarizer.check(answer, passages, query=arguments.query), passages, "Check", arguments)
