from fastapi import APIRouter


def add_inspector(router: APIRouter) -> None: ...
