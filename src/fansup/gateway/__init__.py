"""A proxy on loopback that paces and retries the API requests of running agents and their subagents."""
