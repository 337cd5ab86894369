"""One run of a unit's process: launching it, monitoring it, and collecting its exit."""
