"""The filter and the check in LangChain's agents and graphs, and the check on any LlamaIndex response."""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore, TextNode

from rag_filters.langchain import FilterMiddleware, HQFSChain
from rag_filters.llama_index import SupportEvaluator
from samples import HIT, MISS, UNRELATED, Q

TRUE, FALSE = "They fire the kiln on Tuesdays.", "A firing costs 80 pounds."


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])


def agent(tools, *replies, checkpointer=None, **options):
    middleware = [FilterMiddleware(**options)]
    return create_agent(Scripted(responses=list(replies)), tools, middleware=middleware, checkpointer=checkpointer)


@pytest.mark.parametrize("response_format", ["content", "content_and_artifact"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_retriever_tool_is_filtered_and_the_answer_checked(retriever, response_format, asynchronous):
    search = create_retriever_tool(retriever, "search", "Search.", response_format=response_format)
    graph, state = agent([search], calling("search", query=Q), AIMessage(f"{TRUE} {FALSE}")), {"messages": [Q]}
    *_, found, final = (asyncio.run(graph.ainvoke(state)) if asynchronous else graph.invoke(state))["messages"]
    verdicts = final.response_metadata["rag_filters"]
    assert (found.content, [one.id for one in found.artifact], final.content) == (HIT, ["d0"], f"{TRUE} {FALSE}")
    assert [(row["text"], row["supported"]) for row in verdicts["citations"]] == [(TRUE, True), (FALSE, False)]
    assert (verdicts["supported"], verdicts["citations"][0]["id"]) == (False, "d0")


def test_an_empty_search_is_put_into_words(retriever):
    search = create_retriever_tool(retriever, "search", "Search.")
    graph = agent([search], calling("search", query="Who won the World Cup?"), AIMessage("Hm."), check=False)
    assert "no document" in graph.invoke({"messages": [Q]})["messages"][2].content


def test_a_tools_own_layout_stays_and_its_documents_are_pruned():
    @tool(response_format="content_and_artifact")
    def search(question: str):
        """Search."""
        documents = [Document(MISS, id="a"), Document(" ".join([*UNRELATED[1:5], HIT, *UNRELATED[5:]]), id="b")]
        return "\n\n".join(f"<doc {one.id}>{one.page_content}</doc {one.id}>" for one in documents), documents

    graph = agent([search], calling("search", question=Q), AIMessage(TRUE), check=False)
    content = graph.invoke({"messages": ["Hello"]})["messages"][2].content
    assert (content[:7], content[-8:], HIT in content, UNRELATED[-1] in content) == ("<doc b>", "</doc b>", True, False)


def test_other_tools_are_left_alone(retriever):
    @tool
    def count(query: str):
        """Count the documents on a subject."""
        return f"{len(retriever.invoke(query))} documents"

    *_, found, final = agent([count], calling("count", query=Q), AIMessage(FALSE)).invoke({"messages": [Q]})["messages"]
    assert (found.content, found.artifact, final.response_metadata) == ("4 documents", None, {})


def test_a_follow_up_is_checked_and_marked_under_a_checkpointer(retriever):
    search, config = create_retriever_tool(retriever, "search", "Search."), {"configurable": {"thread_id": "1"}}
    replies = calling("search", query=Q), AIMessage(TRUE), AIMessage(f"{HIT} {FALSE}")
    graph = agent([search], *replies, checkpointer=InMemorySaver(), unsupported="mark")
    for question in (Q, "When was that again?"):
        graph.invoke({"messages": [question]}, config)
    messages = graph.get_state(config).values["messages"]
    assert messages[3].response_metadata["rag_filters"]["supported"]
    assert messages[-1].content == f"{HIT} {FALSE} [unsupported]"


def test_unchecked_tokens_stay_out_of_a_graphs_message_stream():
    chain = HQFSChain(llm=FakeListChatModel(responses=[FALSE]))
    graph = StateGraph(dict).add_node("answer", chain).add_edge(START, "answer").compile()
    events = list(graph.stream({"input": Q, "context": [Document(HIT)]}, stream_mode=["messages", "updates"]))
    assert [(kind, data["answer"]["answer"]) for kind, data in events] == [("updates", f"{FALSE} [unsupported]")]


@pytest.mark.parametrize(("text", "passing"), [(TRUE, True), (f"{TRUE} {FALSE}", False), (" ", None)])
def test_the_evaluator_checks_any_response(text, passing):
    nodes = [NodeWithScore(node=TextNode(text=HIT, id_="n", metadata={"file_name": "kiln.md"}))]
    evaluator = SupportEvaluator()
    result = evaluator.evaluate_response(Q, Response(text, nodes))
    assert result.passing is evaluator.evaluate(Q, text, [HIT]).passing is passing
    assert result.invalid_result or json.loads(result.feedback)[0]["source"] == "kiln.md"
