"""The list of units, as rows or as tiles."""
