"""Wires mail in: the `[mail]` table, .eml files, the tool set, the mailbox service and the checks."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from wakelog.adapters.host import Finding, Host
from wakelog.adapters.mail.folds import FOLDS
from wakelog.adapters.mail.office import HARMLESS, Office
from wakelog.adapters.mail.outbox import FILE
from wakelog.adapters.mail.settings import MailSettings
from wakelog.kernel.errors import nearest
from wakelog.kernel.events.tools import ToolSettled
from wakelog.kernel.intake import Receipt
from wakelog.kernel.tools import Tool, tool
from wakelog.projections.mailbox import MAILBOX_INDEX

if TYPE_CHECKING:
    from fastapi import APIRouter


def install(host: Host) -> None:
    settings = host.config.optional_table("mail", MailSettings) or MailSettings.model_construct()
    host.parts[Office] = office = Office(host, settings)
    for fold in FOLDS:
        host.runtime.ledger.folds.add(fold)
    host.views.add(MAILBOX_INDEX)

    async def read_file(name: str, data: bytes, agent: str | None) -> Sequence[Receipt]:
        return [await office.receive(data, agent, vouched=True)]

    @cache
    def tools() -> Sequence[Tool]:
        from wakelog.adapters.mail.reading import Reading
        from wakelog.adapters.mail.writing import Writing

        return (*Writing(office).tools, *Reading(office).tools)

    def add_route(router: "APIRouter") -> None:
        from wakelog.adapters.mail.route import add_mail_route

        add_mail_route(router, office)

    host.file_readers[".eml"] = read_file
    host.toolsets["mail"] = lambda agent: tools()
    host.owner_routes.append(add_route)
    if "mail" in host.config.tables:
        _install_account(host, office)


def _install_account(host: Host, office: Office) -> None:
    settings = office.settings

    async def begin() -> None:
        if settings.agent is not None and settings.agent not in host.agents:
            hint = nearest(settings.agent, host.agents)
            raise host.config.error(f"mail.agent: there is no agent {settings.agent!r}. {hint}")
        if settings.style or settings.rules or settings.checks:
            office.gates.text_rules([])  # A bad rule is an error now, not when a mail is due.
        job = tool(office.outbox.file, name=FILE, effect="idempotent", **HARMLESS)
        host.runtime.tools.jobs[FILE] = job

    async def check() -> Sequence[Finding]:
        from wakelog.adapters.mail.checks import check_mail

        return await check_mail(office)

    host.on_start.append(begin)
    host.runtime.react(ToolSettled, lambda tx, record: office.outbox.settled(tx, record))
    host.checks.append(check)
    if settings.imap and host.mode == "serve":
        from wakelog.adapters.mail.watching import Watcher

        watcher = Watcher(office)
        host.on_start.append(watcher.mark)
        host.add_duty("mailbox", watcher.run)
