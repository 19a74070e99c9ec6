"""Benchmarks on public logs, which are read from the folder that ENSUE_DATA names."""
