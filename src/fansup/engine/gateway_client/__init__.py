"""The supervisor's side of a run's gateway. It is imported only for a plan that uses one."""
