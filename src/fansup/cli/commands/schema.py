"""`fansup schema`."""

import click

from fansup.agents.registry import AGENTS


@click.command()
def schema() -> None:
    """Print the JSON Schema of a plan, for editors."""
    import json

    from fansup.plan.toml.jsonschema import json_schema

    click.echo(json.dumps(json_schema(list(AGENTS)), indent=2, ensure_ascii=False))
