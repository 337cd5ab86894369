"""The review page: the list of units, and the work of the selected one."""
