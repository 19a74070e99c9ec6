"""Generated logs and catalogues with planted habits."""
