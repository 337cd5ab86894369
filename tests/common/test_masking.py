"""Which texts count as credentials, and what is left of one."""

import pytest

from fansup.common.errors import UserError
from fansup.common.masking import HIDDEN, learn, mask, masked_words
from fansup.common.text import condense, excerpt, one_line
from fansup.process.output import masked_tail

RANDOM = "Zq7xW2pL9vB4nM6cT1yK8dF3hJ5gR0sA"
SHAPED = f"sk-ant-api03-{RANDOM}"


def has_part_of(secret, text, length=6):
    return any(secret[at : at + length] in text for at in range(len(secret) - length + 1))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ANTHROPIC_API_KEY", "made-up-key"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token"),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}+x"),
        ("AWS_BEARER_TOKEN_BEDROCK", RANDOM),
        ("OPENROUTER_KEY", "made-up-for-a-router"),
        ("PGPASSWORD", "hunter2"),
        ("GH_TOKEN_2", "t0k3n!"),
        ("apiKey", "s3cr3t value"),
        ("deploy-token", "1234567890123456"),
        ("key", RANDOM),
        ("SLACK_WEBHOOK_URL", "https://chat.example/in/abc"),
    ],
)
def test_the_value_of_a_credential_is_hidden(name, value):
    assert mask(f"it said {value}.") == f"it said {value}."
    learn({name: value})
    assert mask(f"it said {value}.") == f"it said {HIDDEN}."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("USE_TOKEN", "1"),
        ("HAS_SECRET", "true"),
        ("API_KEY", ""),
        ("MAX_TOKEN", "200000"),
        ("MAX_THINKING_TOKENS", "31999"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DB_PASSWORD", "my_app"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/a1b2c3d4.json"),
        ("PRIVATE_KEY", "~/.ssh/id_ed25519"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xy3Ab9Qz/agent"),
        ("TOKEN_URL", "https://login.example/a1b2c3d4/token"),
        ("sort_key", "customer_account_id"),
        ("TOKEN_MODEL", "claude-sonnet-4-5"),
        ("GIT_AUTHOR_NAME", "R2D2andC3POtogether"),
        ("API_KEY", "{{ vars.key }}"),
    ],
)
def test_an_ordinary_value_garbles_no_text(name, value):
    learn({name: value})
    assert mask(f"it said {value}.") == f"it said {value}."


def test_a_password_that_is_a_word_is_hidden_after_its_name():
    learn({"DB_PASSWORD": "swordfish"})
    assert mask("DB_PASSWORD=swordfish in swordfish.py") == f"DB_PASSWORD={HIDDEN} in swordfish.py"


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("http://me:p%40ss-w0rd@proxy:3128", "p@ss-w0rd"),
        (f"https://{RANDOM}@git.example/a.git", RANDOM),
        (f"https://api.example/v1?api_key={RANDOM}&x=1", RANDOM),
    ],
)
def test_a_password_in_any_variables_address_is_hidden(value, printed):
    learn({"SOME_ADDRESS": value})
    assert mask(f"refused {printed}") == f"refused {HIDDEN}"


@pytest.mark.parametrize("printed", ['a\\"b/c d9', "a%22b%2Fc%20d9"])
def test_a_value_is_known_in_json_and_in_an_address(printed):
    learn({"tables": [{"password": 'a"b/c d9'}]})
    assert mask(f"<{printed}>") == f"<{HIDDEN}>"


@pytest.mark.parametrize(
    "text",
    [
        "sk-ant-api03-@ and more",
        "key sk-@.",
        "ghp_@abcd",
        "github_pat_@",
        "xoxb-12345678-@",
        "AIza@abc",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.@",
        "-----BEGIN RSA PRIVATE KEY-----\n@\n@==\n-----END RSA PRIVATE KEY-----",
        '"-----BEGIN PRIVATE KEY-----\\n@\\n@\\n"',
        "https://hooks.slack.com/services/T01/B02/@",
        "Authorization: Bearer @",
        "x-api-key: @",
        "export STRIPE_KEY='@'",
        '{"GH_TOKEN": "@"}',
        "tool --api-key @",
        "tool --token=@",
    ],
)
def test_a_well_known_shape_is_hidden_although_no_variable_has_it(text):
    masked = mask(text.replace("@", RANDOM))
    assert not has_part_of(RANDOM, masked)
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "risk-assessment-of-the-2nd-q3-plan4 sk-learn-compatible-estimator-checks",
        "commit 3f9a1c0b7d2e4f6a8b9c0d1e2f3a4b5c6d7e8f90",
        'API_KEY=os.environ["API_KEY"]; MY_TOKEN=read_token_from_the_store()',
        "sorted(rows, key=operator.itemgetter_v2) monkey=a1b2c3d4e5f6g7h8i9",
        "ssh://git@host:22/a.git http://localhost:8080/@scope/a postgres://me:${PASSWORD}@db",
        "keys start with sk-ant-api03- and Bearer authentication-is-required",
        "--key /etc/ssl/a1b2c3d4e5f6.pem",
    ],
)
def test_code_and_errors_stay_as_they_are(text):
    learn({"ANTHROPIC_API_KEY": SHAPED})
    assert mask(text) == text


def test_only_the_password_of_an_address_is_hidden():
    assert mask("postgres://app:p@ss@db:5432/app") == f"postgres://app:{HIDDEN}@db:5432/app"


def test_a_key_after_its_flag_is_hidden_in_a_command_line():
    assert masked_words(["tool", "--api-key", RANDOM, "go"]) == ["tool", "--api-key", HIDDEN, "go"]


@pytest.mark.parametrize("known", [{}, {"API_KEY": SHAPED}])
def test_no_cut_of_fansups_leaves_a_part_of_a_key(known, tmp_path):
    learn(known)
    file = tmp_path / "stdout"
    file.write_text(f"{'x' * 9000} {SHAPED} end")
    for inside in range(1, len(SHAPED)):
        cuts = (
            one_line(f"{'x' * (99 - inside)} {SHAPED}", 100),
            condense(f"{'x' * (299 - inside)} {SHAPED}"),
            excerpt(f"{'x' * (3999 - inside)} {SHAPED}"),
            masked_tail(file, inside + 4),
        )
        assert not any(has_part_of(RANDOM, cut, 3) for cut in cuts)
    assert masked_tail(file, 15) == f"x {HIDDEN} end"[-15:].rjust(15, "x")


def test_a_known_key_that_another_program_has_cut_or_coloured_is_hidden():
    learn({"API_KEY": RANDOM})
    for cut in range(6, len(RANDOM) - 5):
        assert mask(f"<{RANDOM[:cut]}\x1b[m {RANDOM[cut:]}>") == f"<{HIDDEN}\x1b[m {HIDDEN}>"


def test_each_of_thousands_of_keys_is_hidden():
    keys = [f"made-up-{number:06}-x" for number in range(3000)]
    learn({"token": keys})
    assert {mask(f"<{key}>") for key in keys} == {f"<{HIDDEN}>"}


def test_an_error_is_masked_wherever_it_is_shown():
    assert str(UserError(f"refused {SHAPED}")) == f"refused {HIDDEN}"
