"""One unit up close."""
