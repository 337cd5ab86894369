"""Small helpers that every package uses: errors, text, encodings and time."""
