"""Requests in users' own ids, answered from a saved model."""
