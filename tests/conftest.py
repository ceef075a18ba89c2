import functools

import pytest

from rag_filters import CrossAttentionFilter
from random_models import save_base, save_filter


@pytest.fixture(scope="session")
def small():
    return CrossAttentionFilter.from_pretrained("small", device="cpu", dtype="float32")


@pytest.fixture(scope="session", params=["small", "base"])
def shipped(request):
    return CrossAttentionFilter.from_pretrained(request.param)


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
