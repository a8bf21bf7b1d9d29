"""The sandboxes and accounts of one run. Whatever it makes is removed again."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.resources import files

import httpx

from spacebox.client.api import Client, Json
from spacebox.client.sync import Sandbox
from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError
from spacebox.verify.checks import NotRun
from spacebox.verify.host import Footprint, Host

MEMORY_MIB, DISK_MIB = 256, 64
MARK = "spacebox.verify"


class Stage:
    def __init__(
        self, settings: Settings, client: Client, host: Host | None, runtime: str, patience: float
    ) -> None:
        self.settings = settings
        self.client = client
        self.runtime = runtime
        self.patience = patience
        self.tag = host.tag if host else secrets.token_hex(6)
        self._host = host
        self.for_all, self.for_check = ExitStack(), ExitStack()
        self._for_group = self.for_all.enter_context(ExitStack())

    def _create(self, owner: ExitStack, policy: Json | None = None) -> Sandbox:
        """Its lifetime ends it even if this process is killed."""
        seconds = min(self.settings.max_lifetime_seconds or 2**31, round(600 * self.patience))
        request = {
            "template": "seed",
            "runtime": self.runtime,
            "resources": {"vcpu": 1, "memory_mib": MEMORY_MIB, "disk_mib": DISK_MIB},
            "network_policy": policy or {"egress": {"default_action": "deny"}},
            "metadata": {MARK: self.tag},
            "max_lifetime": f"{seconds}s",
        }
        owner.callback((box := self.client.create(request)).delete)
        return box

    def create(self, policy: Json | None = None) -> Sandbox:
        """For this check alone."""
        return self._create(self.for_check, policy)

    @cached_property
    def box(self) -> Sandbox:
        return self._create(self._for_group)

    @cached_property
    def neighbour(self) -> Sandbox:
        return self._create(self._for_group)

    def end_group(self) -> None:
        """So that no sandbox has to last the whole run."""
        for name in ("box", "neighbour"):
            vars(self).pop(name, None)
        self._for_group.close()

    def sh(self, box: Sandbox, script: str, *arguments: str, user: str | None = None) -> str:
        argv = ["bash", "-c", script, "bash", *arguments]
        return box.run(argv, user=user, timeout=60 * self.patience, check=True).stdout.strip()

    def attempts(self, box: Sandbox, *wanted: Json) -> list[Json]:
        """As `in_guest.py` takes and reports them."""
        program = files(__package__).joinpath("in_guest.py").read_text()
        argv = ["python3", "-c", program, json.dumps(wanted), str(10 * self.patience)]
        found: list[Json] = json.loads(box.run(argv, timeout=60 * self.patience, check=True).stdout)
        return found

    def footprint(self, box: Sandbox) -> Footprint | None:
        return self._host.footprint(box.id) if self._host else None

    def host_of(self, box: Sandbox) -> Host:
        if self._host is None or self.footprint(box) is None:
            self.sh(box, "true")  # one that has ended is a failure, and no reason to leave a check out
            raise NotRun("it needs the sandbox's host: run this there, with its SPACE_HOME")
        return self._host

    @cached_property
    def _http(self) -> httpx.Client:
        server = self.client.link.server
        options = {"verify": server.tls() or True, "trust_env": not server.is_local}
        return self.for_all.enter_context(httpx.Client(timeout=30 * self.patience, **options))  # type: ignore[arg-type]

    def status(self, token: str, method: str, path: str, body: Json | None = None) -> int:
        """The path goes as it is."""
        server = self.client.link.server
        origin = (path.startswith("/v1/sessions/") and server.data_plane_url) or server.api_url
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        headers |= {"Idempotency-Key": secrets.token_hex(8), "Accept": "text/event-stream, application/json"}
        target = {"target": path.encode()}
        with self._http.stream(method, origin, json=body, headers=headers, extensions=target) as response:
            return response.status_code

    def undo(self, path: str) -> None:
        self.for_check.callback(self.client.call, "DELETE", path)


@contextmanager
def needing(rights: str) -> Iterator[None]:
    try:
        yield
    except SpaceError as error:
        if error.code is Code.FORBIDDEN:
            raise NotRun(f"it needs {rights}") from None
        raise
