"""Finding the pace that a provider accepts. Start with `pacer.py`."""
