"""What a guest is given so that its clients work under its policy."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

from spacebox.model.egress.credentials import PLACEHOLDER
from spacebox.model.egress.packages import PackageSources
from spacebox.model.egress.policy import Policy
from spacebox.wire.grants import Authority

_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_PIP_CONF, _NPMRC = "/etc/xdg/pip/pip.conf", "/etc/spacebox/npmrc"
# For clients that bring a list of CAs of their own.
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
)


@dataclass(frozen=True)
class Equipment:
    certificates: str = ""
    bundle: str = _BUNDLE
    files: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    authority: str = ""
    """Those among the certificates that no layer may keep."""
    retired: str = ""

    @classmethod
    def of(cls, policy: Policy, authority: Authority | None, packages: PackageSources) -> "Equipment":
        own = authority.certificate + authority.successor if authority else ""
        certificates = own + packages.certificates
        env = dict.fromkeys(_TRUST_VARIABLES if certificates else (), _BUNDLE)
        env |= {name: PLACEHOLDER for each in policy.bindings if (name := each.placeholder_variable)}
        env |= {"NPM_CONFIG_GLOBALCONFIG": _NPMRC} if packages.npmrc else {}
        files = {
            path: text for path, text in ((_PIP_CONF, packages.pip_conf), (_NPMRC, packages.npmrc)) if text
        }
        return cls(certificates, _BUNDLE, files, env, own, authority.retired if authority else "")

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
