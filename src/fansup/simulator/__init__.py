"""A simulated provider, account and agent, for the demo, the tests and the benchmarks."""
