"""Telling the log, the notifications and the clients what a run is doing."""
