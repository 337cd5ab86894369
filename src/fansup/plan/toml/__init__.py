"""Reading a TOML file against the schema, and describing that schema."""
