"""The names by which templates know the columns of a table."""

import unicodedata


def field_name(header: str) -> str:
    """Turn a column's header into its name in templates: "First Name " becomes `first_name`."""
    text = unicodedata.normalize("NFKC", header).lower()
    words = "".join(letter if f"_{letter}".isidentifier() else " " for letter in text).split()
    return "_".join(words) or text.strip()
