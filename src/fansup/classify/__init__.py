"""Reading an outcome and a reset time from the words of an error. Agents and the gateway share it."""
