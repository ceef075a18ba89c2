"""Reading the public surface: signatures, fields, flags and routes. `stored/released` holds the released one."""

import argparse
import importlib
import inspect
from pathlib import Path
from unittest import mock

from samples import HIT, MISS, UNRELATED

FOLDER = Path(__file__).parent / "stored" / "released"
TEXTS = [MISS, " ".join([*UNRELATED[1:5], HIT, *UNRELATED[5:9]])]

CALLABLES = {
    "rag_filters": """Passage Citation SummarySentence CrossAttentionFilter.from_pretrained CrossAttentionFilter.filter
        CrossAttentionFilter.filter_many CrossAttentionFilter.calibrate CrossAttentionFilter.save_pretrained
        FilterResult.with_threshold HQFSSummarizer.from_pretrained HQFSSummarizer.summarize HQFSSummarizer.warm_up
        HQFSSummarizer.save_pretrained""",
    "rag_filters.llama_index": "build_query_engine HQFSSynthesizer",
}
COMPONENTS = {
    "rag_filters.langchain.compressor": "CrossAttentionDocumentCompressor",
    "rag_filters.langchain.chain": "HQFSChain",
    "rag_filters.llama_index.postprocessor": "CrossAttentionPostprocessor",
}


def find(module, name):
    found = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def parameters(function):
    """Each one's default, and its place if it may be given by position."""
    return {
        name: [repr(one.default) if one.default is not one.empty else None, at if one.kind < one.KEYWORD_ONLY else None]
        for at, (name, one) in enumerate(inspect.signature(function).parameters.items())
        if one.kind != one.VAR_KEYWORD
    }


def commands(module):
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=LookupError) as parse:
        try:
            find(module, "main")([])
        except LookupError:
            parser = parse.call_args.args[0]
    for name, command in parser._subparsers._group_actions[0].choices.items():
        flags = {flag: [repr(a.default), a.nargs] for a in command._actions for flag in a.option_strings or [a.metavar]}
        choices = {f"{a.option_strings[0]}={choice}": True for a in command._actions for choice in a.choices or ()}
        yield f"{parser.prog} {name}", flags | choices


def surface():
    found = {name: parameters(find(module, name)) for module, names in CALLABLES.items() for name in names.split()}
    for module, name in COMPONENTS.items():
        found[name] = {key: repr(field.default) for key, field in find(module, name).model_fields.items()}
    return found | dict(commands("rag_filters.cli.main")) | dict(commands("rag_filters_training.cli"))
