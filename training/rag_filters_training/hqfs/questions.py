"""Model-labelled queries for summaries that have none."""

from collections.abc import Callable
from typing import Any

from rag_filters.models.hub import Hub
from rag_filters.text.cleaning import clean
from rag_filters_training.common.tasks import Task

# From a prompt to the model's reply.
Ask = Callable[[str], str]

_ABSTRACT_WORDS = 150
_QUERY_TOKENS = 96
_INSTRUCTION = "A reader has seen the abstract. Write the questions that they asked, which the summary answers."
_EXAMPLES = (
    (
        "We study why glazes crack in wood-fired kilns, and propose a cooling schedule.",
        "The authors fire 300 tiles at four cooling rates. Slow cooling below 600 degrees halves the cracks.",
        "How were the cooling rates tested? Which rate gives the fewest cracks?",
    ),
    (
        "This report describes a method for counting otters from the air.",
        "A drone with a thermal camera flies at dawn. It finds more otters than a survey on foot, but fails in fog.",
        "How are the otters found? How does the method compare with surveys on foot? When does it fail?",
    ),
)


def query_prompt(task: Task, summary: str) -> str:
    """The paper's prompt: an instruction, two examples, and an open query. Brackets in the texts become parentheses."""
    sections = [passage for passage in task.passages if "abstract" in passage.heading.lower()] or task.passages
    abstract = " ".join(" ".join(passage.text for passage in sections).split()[:_ABSTRACT_WORDS])
    task_texts = tuple(clean(text).translate(str.maketrans("[]", "()")) for text in (abstract, summary))
    template = "[Abstract] {} [/Abstract] [Summary] {} [/Summary] [Query]"
    examples = [f"{template.format(*texts)} {query} [/Query]" for *texts, query in _EXAMPLES]
    return "\n\n".join([_INSTRUCTION, *examples, template.format(*task_texts)])


def write_query(task: Task, summary: str, ask: Ask) -> str:
    """One query, which is blank if the model wrote none."""
    return clean(ask(query_prompt(task, summary)).partition("[/Query]")[0].replace("[Query]", ""))


def langchain_model(model: Any) -> Ask:
    """Ask any LangChain chat model or LLM."""
    from langchain_core.output_parsers import StrOutputParser

    chain = model | StrOutputParser()
    return lambda prompt: str(chain.invoke(prompt))


def local_model(name: str, hub: Hub, device: str | None) -> Ask:
    """Ask an instruction-tuned T5 or BART."""
    import torch

    from rag_filters.models.devices import choose_device
    from rag_filters.models.folders import Weights
    from rag_filters.models.loading import load_writer
    from rag_filters.models.tokenizer import Tokenizer

    folder = Weights.stock(name, hub).locate(hub)
    model, tokenizer = load_writer(folder, choose_device(device), torch.float32), Tokenizer.load(folder)

    def ask(prompt: str) -> str:
        ids = torch.tensor([tokenizer.opening + tokenizer.encode(clean(prompt)) + tokenizer.closing])
        return tokenizer.decode(model.generate(ids.to(model.device), max_new_tokens=_QUERY_TOKENS)[0].tolist())

    return ask
