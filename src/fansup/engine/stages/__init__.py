"""The work around an attempt: the worktree, `setup`, the guard, the check, the commit and the output file."""
