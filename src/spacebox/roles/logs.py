"""The server's log, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

from spacebox.host.progress import printable
from spacebox.model import occasions, times
from spacebox.model.scrubbing import scrub


class Formatter(logging.Formatter):
    """A message may quote a client or a guest, and stays on its line."""

    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role = role
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, message = (
            times.timestamp(datetime.fromtimestamp(record.created, UTC)),
            scrub(record.getMessage()),
        )
        fault = scrub(self.formatException(record.exc_info)) if record.exc_info else ""
        named = {name: scrub(value) for name, value in occasions.current().ids.items()}
        if self._as_json:
            fields = {"time": time, "level": record.levelname.lower(), "role": self._role, "message": message}
            return json.dumps(fields | named | ({"exception": fault} if fault else {}))
        pairs = "".join(f" {name}={value}" for name, value in named.items())
        lines = f"{time[:19]}Z {record.levelname} {self._role}: {message}{pairs}", *fault.splitlines()
        return "\n  ".join(line if line.isprintable() else printable(line) for line in lines)
