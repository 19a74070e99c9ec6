"""From scores to lists and ranks."""
