"""The review example, as it is written, with the real Claude CLI."""

from tests import examples
from tests.real import clis
from tests.simulator.vendors import Provider


def test_claude_reviews_verifies_and_summarises(project, tmp_path):
    examples.copy("review", project)
    with Provider(examples.reviewer) as provider:
        project.run("-j", "2", env=clis.environment("claude", provider.url, tmp_path, subscription=True))

    assert project.lines("out/summary.md") == examples.CONFIRMED
    assert [unit["attempts"] for unit in project.units().values()] == [1] * (3 + 4 + 1)
