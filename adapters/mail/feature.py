"""The `[mail]` table, and the reader of .eml files."""

from collections.abc import Sequence

from wakelog.adapters.host import Host
from wakelog.adapters.mail.folds import FOLDS
from wakelog.adapters.mail.office import Office
from wakelog.adapters.mail.settings import MailSettings
from wakelog.kernel.intake import Receipt


def install(host: Host) -> None:
    settings = host.config.optional_table("mail", MailSettings) or MailSettings.model_construct()
    host.parts[Office] = office = Office(host, settings)
    for fold in FOLDS:
        host.runtime.ledger.folds.add(fold)

    async def read_file(name: str, data: bytes, agent: str | None) -> Sequence[Receipt]:
        return [await office.receive(data, agent, vouched=True)]

    host.file_readers[".eml"] = read_file
