"""What every part of the engine needs: the options and the plan, the journal, the children and the lock."""
