"""Whole jobs on a log. The command line and the Python API both call these."""
