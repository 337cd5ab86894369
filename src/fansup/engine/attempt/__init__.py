"""One run of a unit's process: what it is given, following its output, and judging its exit."""
