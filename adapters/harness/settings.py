"""The `[gates]`, `[budget]` and `[routing]` tables."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from wakelog.adapters.config import Strings, Table

Amount = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
Percent = Annotated[int, Field(ge=1, le=1000)]
PersonalData = Literal["card", "iban", "ssn", "email", "phone"]


class GateSettings(Table):
    reviewer: str | None = None
    approval_hours: Annotated[float, Field(gt=0, le=24 * 366)] = 24
    max_input_chars: PositiveInt | None = None
    refuse_patterns: tuple[re.Pattern[str], ...] = ()
    screen_for: tuple[Literal["injection", "moderation"], ...] = ()
    screener: str | None = None
    """The model that screens inputs. By default, the reviewer."""
    personal_data: tuple[PersonalData, ...] = ("card",)
    guard_answers_to_owner: bool = False
    max_repeats: PositiveInt = 5
    max_failed_steps: PositiveInt = 8
    hosted_tools_may_see_private_text: bool = False


class Allowance(Table):
    daily_usd: Amount | None = None
    monthly_usd: Amount | None = None


class SessionAllowance(Allowance):
    total_usd: Amount | None = None


class BudgetSettings(Allowance):
    session: SessionAllowance | None = None
    cheaper_model: str | None = None
    warn_percent: Percent = 80
    cheaper_percent: Percent = 100
    timers_stop_percent: Percent = 100
    stop_percent: Percent = 120


class Route(Table):
    """Where some inputs go. `inputs`, `owner`, `images` and `min_chars` must all hold, where given."""

    agent: str | None = None
    model: str | None = None
    inputs: Strings = ()
    owner: bool | None = None
    images: bool | None = None
    min_chars: PositiveInt | None = None
    keywords: Strings = ()
    examples: Strings = ()
    description: str = ""

    @model_validator(mode="after")
    def _leads_somewhere(self) -> Self:
        if not self.agent and not self.model:
            raise ValueError("a route needs a model, an agent or both")
        if not all(keyword.strip() for keyword in self.keywords):
            raise ValueError("a keyword is empty")
        return self


class RoutingSettings(Table):
    routes: dict[str, Route] = {}
    judge: str | None = None
    fallbacks: dict[str, Strings] = {}
