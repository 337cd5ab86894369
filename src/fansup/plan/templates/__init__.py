"""The Jinja templates of a plan."""
