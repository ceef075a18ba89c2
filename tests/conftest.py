import functools

import pytest

from rag_filters import CrossAttentionFilter, HQFSSummarizer
from random_models import save_base, save_filter
from samples import HIT, UNRELATED


@pytest.fixture(scope="session")
def small():
    return CrossAttentionFilter.from_pretrained("small", device="cpu", dtype="float32")


@pytest.fixture(scope="session", params=["small", "base"])
def shipped(request):
    return CrossAttentionFilter.from_pretrained(request.param)


@pytest.fixture(scope="session")
def summarizer():
    return HQFSSummarizer.from_pretrained()


@pytest.fixture(scope="session")
def stock_folder(tmp_path_factory):
    """The folder of a tiny stock model, by kind. Tests must not change it."""
    return functools.cache(lambda kind: save_base(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_filter("flan", tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tiny(tiny_folder):
    return CrossAttentionFilter.from_pretrained(tiny_folder, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def minilm():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


@pytest.fixture(scope="session")
def retriever(minilm):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import InMemoryVectorStore

    class MiniLM(Embeddings):
        def embed_documents(self, texts):
            return minilm.encode(texts).tolist()

        def embed_query(self, text):
            return minilm.encode(text).tolist()

    store = InMemoryVectorStore(MiniLM())
    store.add_documents([Document(t, id=f"d{i}", metadata={"tags": ["a"]}) for i, t in enumerate([HIT, *UNRELATED])])
    return store.as_retriever(search_kwargs={"k": 4})


@pytest.fixture(scope="session")
def embedding(minilm):
    from llama_index.core.embeddings import BaseEmbedding

    class MiniLM(BaseEmbedding):
        def _get_text_embedding(self, text):
            return minilm.encode(text).tolist()

        def _get_query_embedding(self, query):
            return self._get_text_embedding(query)

        async def _aget_query_embedding(self, query):
            return self._get_text_embedding(query)

    return MiniLM()


@pytest.fixture(scope="session")
def index(embedding):
    from llama_index.core import Document, VectorStoreIndex

    return VectorStoreIndex.from_documents([Document(text=t) for t in [HIT, *UNRELATED]], embed_model=embedding)
