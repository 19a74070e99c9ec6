"""Ensue turns a log of who did what and when into what comes next for each person."""
