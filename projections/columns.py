"""Column types that projections share."""

from datetime import datetime

from sqlalchemy import Dialect, Integer, TypeDecorator

from wakelog.kernel.events.base import moment


class Moment(TypeDecorator[datetime]):
    """An aware time, stored as the log stores it: milliseconds since 1970."""

    impl = Integer
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else round(value.timestamp() * 1000)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else moment(value)
