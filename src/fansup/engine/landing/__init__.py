"""The merge queues, one for each repository and landing branch.

- The branch moves only to a commit on which the checks have passed, and by a compare-and-swap.
- The commit is in the journal before the branch moves to it, so no kill lands a unit twice.
- A unit is blamed only for a conflict with the tip, or a check that fails on the tip with its work alone.
- A unit in a queue holds no place under the cap.
"""
