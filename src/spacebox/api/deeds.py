"""Which requests go into the audit log, and with which of their fields."""

import re
from contextlib import suppress

from starlette.requests import Request

from spacebox.model import ids, occasions
from spacebox.model.accounts import Caller
from spacebox.model.audit import ActorKind
from spacebox.model.errors import SpaceError

# These only read, or move a sandbox's own data. A worker's join is a deed once its token is found good.
_NO_DEED = re.compile(
    r"/files[:/]|/file-watch-sessions$|:renew$|:join$|^/(v1/uploads|volumecontent|templatefiles)"
)
# None of these can hold a password, a secret's value or a variable.
_FIELDS = (
    *("name", "template", "templateID", "image", "role", "label", "snapshot_name", "count", "signal", "port"),
    *("command", "cwd", "user", "code", "language", "abilities", "allowed_surfaces", "visibility", "events"),
    *(
        "network_policy",
        "egress",
        "tls_interception",
        "network_credential_rules",
        "allow",
        "release",
        "slots",
    ),
    *("sandboxes", "memory_mib", "snapshot_mib", "template_mib", "volume_mib", "allowOut", "denyOut"),
    "allow_internet_access",
)


def is_deed(methods: set[str], path: str) -> bool:
    return "GET" not in methods and not _NO_DEED.search(path)


def begin(request: Request, caller: Caller | None, name: str, deed: bool) -> None:
    occasion, named = occasions.current(), dict(request.path_params)
    occasion.route = name
    if text := named.pop("sandbox_id", None):
        with suppress(SpaceError):
            occasion.sandbox_id = ids.from_bare(ids.Prefix.SANDBOX, text) or ids.parse(
                ids.Prefix.SANDBOX, text
            )
    if deed:
        occasions.do(name, **named)
        if caller and caller.operator and "org_id" in named:  # so that organization's admins see it
            with suppress(SpaceError):
                occasion.org_id = ids.parse(ids.Prefix.NONE, named["org_id"])


def note_body(body: object) -> None:
    """Nothing of a visitor's, who could fill the log with it."""
    if isinstance(body, dict) and occasions.current().actor.kind is not ActorKind.VISITOR:
        network = body["network"] if isinstance(body.get("network"), dict) else {}  # E2B's
        occasions.note(**{name: each[name] for each in (network, body) for name in _FIELDS if name in each})
