"""What a log is like, and what looks wrong in it."""
