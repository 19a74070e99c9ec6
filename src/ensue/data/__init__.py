"""Logs: reading them, holding them, and deciding what a request may see. Nothing here imports torch."""
