"""The five published methods."""
