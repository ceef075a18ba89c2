"""Files of documents and of labelled examples."""
