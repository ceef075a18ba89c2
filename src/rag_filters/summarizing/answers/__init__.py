"""Making an answer of what the models give: quoting, writing and checking."""
