from wakelog.adapters.operations.base import Operations


class Mail(Operations): ...
