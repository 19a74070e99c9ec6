"""The public face, and the fitting that needs validation."""
