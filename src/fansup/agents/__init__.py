"""Each agent's command line, and its output as events and an outcome. Nothing here does I/O."""
