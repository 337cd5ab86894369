"""A property test of all features together. `__main__.py` says how to run it."""
