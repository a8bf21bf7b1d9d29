"""Where things are under SPACE_HOME."""

import hashlib
from pathlib import Path


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root

        # The invoking user's.
        self.credentials = root / "credentials"
        self.operator_key = self.credentials / "operator.key"
        self.tenant_key = self.credentials / "api.key"
        self.console_password = self.credentials / "console-password"
        self.certificate = self.credentials / "server.crt"
        self.login = root / "login.json"
        self.added_packages = root / "added-packages.txt"
        self.log = root / "server.log"
        self.apart = self.credentials / "fleet"  # says that it is the home of a `spacebox control`

        # Root's, for as long as a server runs.
        self.run = root / "run"
        self.server_lock = self.run / "server.lock"
        self.setup_lock = self.run / "setup.lock"
        self.server_socket = self.run / "server.sock"
        self.ready = self.run / "ready"  # for a probe: the sockets are there before any role has started
        self.worker_socket = self.run / "worker" / "worker.sock"
        self.gateway_socket = self.run / "gateway" / "gateway.sock"
        self.probe_socket = self.run / "probe" / "probe.sock"
        self.probe_certificate = self.probe_socket.with_suffix(".crt")
        self.stage = self.run / "stage"

        # Control's.
        self.control = root / "control"
        self.database = self.control / "spacebox.db"
        self.keyring = self.control / "keyring.json"
        self.master_key = self.control / "master.key"
        self.authority = self.control / "authority.pem"
        self.blobs = self.control / "blobs"
        self.installation = self.control / "installation"
        self.replica = self.control / "replica"

        # The relay's, on a worker that has joined a control.
        self.relay = root / "relay"
        self.relay_key = self.relay / "key.pem"
        self.admission = self.relay / "admission.json"

        # Root's.
        self.worker = root / "worker"
        self.installed = self.worker / "installed.json"
        self.package_sources = self.worker / "package-sources.json"
        self.certificate_key = self.worker / "server.key"
        self.layers = self.worker / "layers"
        self.unfinished = self.worker / "unfinished"
        self.programs = self.worker / "programs"
        self.drives = self.worker / "drives"
        self.instances = self.worker / "instances"
        self.snapshots = self.worker / "snapshots"
        self.bases = self.worker / "bases"
        self.volumes = self.worker / "volumes"
        self.trials = self.worker / "trials"
        self.bench = root / "bench"
        self.doctor = root / "doctor"

    @property
    def id(self) -> str:
        """Tells two homes on one host apart."""
        return hashlib.sha256(bytes(self.root.resolve())).hexdigest()[:12]

    @property
    def made_by_spacebox(self) -> tuple[Path, ...]:
        return (
            self.bench,
            self.doctor,
            self.worker,
            self.control,
            self.relay,
            self.credentials,
            self.login,
            self.added_packages,
            self.log,
            self.run,
        )
