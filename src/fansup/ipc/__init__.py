"""The socket between a supervisor and its clients."""
