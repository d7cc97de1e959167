"""`init` for each provider, and the mail commands."""

import tomllib

import pytest
from click.testing import CliRunner

from wakelog.adapters.mail.providers import PROVIDERS
from wakelog.adapters.mail.settings import MailSettings
from wakelog.ops.cli.commands.init import init


@pytest.mark.parametrize("name", PROVIDERS)
def test_init_writes_a_valid_mail_table_for_each_provider(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = ["--json", "--mail", "Desk@example.com", "--provider", name, "--owner", "me@example.org"]
    assert CliRunner().invoke(init, given).exit_code == 0
    config = tomllib.loads((tmp_path / "wakelog.toml").read_text())
    settings = MailSettings.model_validate(config["mail"])
    assert (settings.imap_user, settings.receiving_server) == (
        "desk@example.com",
        PROVIDERS[name].authserv_id,
    )
    assert config["owner"]["email"] == "me@example.org" and "mail" in config["agents"]["lead"]["tools"]


def test_a_new_user_can_check_a_draft_before_there_is_a_log(cli):
    assert "--provider" in cli("init", "--mail", "desk@example.com", code=2).stderr
    cli("init", "--mail", "desk@gmail.com")
    cli.write("draft.eml", "To: a@example.org\nSubject: Hello\n\nDear [Name], I ran reply_email.")
    [verdict] = cli.json("mail", "check", "draft.eml", code=1)
    assert list(verdict["failed"]) == ["internal-name", "placeholder"]
