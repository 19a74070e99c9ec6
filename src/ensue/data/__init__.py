"""The types that everything else shares: events, catalogues, the task, and what a request may see."""
