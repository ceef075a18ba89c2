"""What the LangChain and LlamaIndex adapters share: their settings, and the calls into the library."""
