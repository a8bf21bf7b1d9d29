"""What every long-lived role does first."""

import logging
import resource
import signal
import sys

from spacebox.host.settings import Settings
from spacebox.roles.logs import Formatter


def begin(role: str, settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(role, settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("spacebox").setLevel(settings.log_level.upper())
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A core file would hold keys, or a guest's memory.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
