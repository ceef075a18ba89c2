"""Checking whether sources support an answer. It needs no filter, ranker or generator."""
