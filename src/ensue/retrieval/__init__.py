"""Retrievers: each proposes a few candidates for a batch of requests."""
