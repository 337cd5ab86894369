"""`fansup report`."""

import click

from fansup.cli import parameters


@click.command()
@parameters.plan_and_state
@parameters.as_json
@click.option("--markdown", is_flag=True, help="Print a summary for a CI job, such as $GITHUB_STEP_SUMMARY.")
def report(plan: str, state_dir: str | None, as_json: bool, markdown: bool) -> None:
    """Tell what happened in a run, and where its time went."""
    from fansup.cli.output import report_text
    from fansup.cli.output.json import print_json
    from fansup.cli.output.report import figures
    from fansup.engine.run.options import RunOptions

    if as_json and markdown:
        raise click.UsageError("choose one of --json and --markdown.")
    shape = figures(parameters.existing_run(plan, state_dir))
    if as_json:
        print_json(shape)
    else:
        in_words = report_text.as_markdown if markdown else report_text.as_text
        click.echo("\n".join(in_words(RunOptions(plan=plan, state_dir=state_dir), shape)))
