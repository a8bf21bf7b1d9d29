"""Reads the secrets that the operator keeps in files and variables."""

import logging
import os
from collections.abc import Mapping

from spacebox.model import limits
from spacebox.model.egress import credentials
from spacebox.model.egress.credentials import Declared
from spacebox.model.errors import SpaceError

log = logging.getLogger(__name__)


class DeclaredSecrets:
    def __init__(self, declared: Mapping[str, Declared], variables: Mapping[str, str]) -> None:
        self._declared = declared
        self._variables = variables
        self._problems: dict[str, str] = {}

    def _text(self, secret: Declared) -> str:
        if secret.file is None:
            if secret.variable is None or secret.variable not in self._variables:
                raise ValueError(f"{secret.variable} was not set when the server started")
            return self._variables[secret.variable]
        with open(os.open(secret.file, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return (file.read(2 * limits.SECRET_BYTES) or b"").decode("utf-8-sig", errors="replace")

    def read(self, name: str) -> str | None:
        """None if it cannot be had. The log says why, once."""
        try:
            value = self._text(self._declared[name]).strip()
            credentials.check_value(value)
        except (OSError, ValueError, SpaceError) as error:
            if self._problems.get(name) != str(error):
                log.warning("the secret %s cannot be used: %s", name, error)
            self._problems[name] = str(error)
            return None
        self._problems.pop(name, None)
        return value
