"""What the runs of one user on one machine share about each account."""
