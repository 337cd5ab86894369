"""Styled text, formats and themes."""
