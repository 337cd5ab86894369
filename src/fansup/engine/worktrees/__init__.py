"""A git worktree and a branch for each unit.

- All that an agent leaves in its worktree, and git does not ignore, goes on the unit's branch. Where git
  cannot do that, the unit gets a warning that says what is missing and why, and `clean` keeps the worktree.
- The user's own checkout is only ever read.

The calls that `child` lists run in a process that `stages/git_steps.py` starts. They import only the standard
library, and can be run again after being killed at any point.
"""
