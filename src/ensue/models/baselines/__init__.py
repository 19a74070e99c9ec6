"""The classic models that others are measured against."""
