"""Splits, metrics and their uncertainty."""
