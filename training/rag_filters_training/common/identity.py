"""Naming a model's weights, so that a cache never gives one model another's results."""

import hashlib

from rag_filters.filtering.stored import Method, StoredFilter
from rag_filters.models.layouts import weight_files


def weights_identity(stored: StoredFilter, method: Method) -> str:
    """A folder name for the base model, with that scorer's adapter if it has one."""
    adapter = stored.adapters.get(method)
    suffix = f"-{adapter.folder_name}" if adapter else ""
    if stored.base_revision:
        return stored.base_revision + suffix
    digest = hashlib.sha256()
    for path in sorted(weight_files(stored.base_folder)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40] + suffix
