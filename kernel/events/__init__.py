"""Every event type, one module per subject.

All of them load here, so whether a log can be read never depends on what else was imported.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
