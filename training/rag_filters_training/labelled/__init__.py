"""The model-labelled questions and answers over manuals and office documents, and the lists built from them."""
