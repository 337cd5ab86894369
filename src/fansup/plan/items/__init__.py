"""Gathering a phase's items from a list, a file, a glob or a command."""
