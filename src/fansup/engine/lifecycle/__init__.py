"""Carrying out the scheduler's decisions. Start with `life.py`."""
