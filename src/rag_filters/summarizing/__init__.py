"""H-QFS: rank the sources' sentences, write from the best, and cite them."""
