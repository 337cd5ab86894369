import pytest

from fansup.plan.jobs.check_scripts import scripts_of
from fansup.plan.jobs.programs import as_argv


@pytest.mark.parametrize(
    ("check", "scripts"),
    [
        ("./ci.sh --fast", ["ci.sh"]),
        (["sh", "test.sh"], ["test.sh"]),
        (["bash", "-e", "scripts/verify"], ["scripts/verify"]),
        (
            "CI=1 timeout 60 python3 -u tools/lint.py src && cd web; node check.js",
            ["tools/lint.py", "web/check.js"],
        ),
        ("make lint\nuv run python verify.py", ["verify.py"]),
        (["bash", "-lc", "./a | tee log"], ["a"]),
        ("make test && npm test && pytest tests/", []),
        ("python -m pytest conftest.py", []),
        ("python test_a.py && node a.test.js", []),
        ("python src/item.py; python lib/src/item.py; bash -n a.sh", []),
        ('sh "$PWD/ci.sh"', ["ci.sh"]),
        ("echo 'never closed", []),
    ],
)
def test_what_a_check_runs(check, scripts):
    assert scripts_of(as_argv(check), '{"path": "./src/item.py"}') == scripts
