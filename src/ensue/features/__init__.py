"""Features: what a ranker reads about a request and its candidates, and the reason that each can give."""
