"""What a guest can reach. Whether something has arrived is judged by the listener, and never by the guest."""

import secrets
import uuid

from spacebox.client.api import Json
from spacebox.client.sync import Sandbox
from spacebox.verify.checks import NotRun, eventually, require
from spacebox.verify.host import Host
from spacebox.verify.stage import Stage

_PROMPT_SECONDS = 5


def request(name: str, path: str) -> str:
    return f"GET /{path} HTTP/1.1\r\nHost: {name}\r\n\r\n"


def fetch(name: str, path: str = "", **more: object) -> Json:
    return {"host": name, "port": 443 if "sni" in more else 80, "send": [request(name, path)], **more}


def narrow(stage: Stage, *entries: Json, **more: object) -> tuple[Host, Sandbox]:
    """It may reach the allowed name, and what is given."""
    host = stage.host_of(stage.box)
    host.probe.heard.clear()
    host.planted.heard.clear()
    box = stage.create(
        {"egress": {"default_action": "deny", "allow": [{"domain": host.allowed}, *entries]}, **more}
    )
    return stage.host_of(box), box


def _own(stage: Stage, version: int = 4) -> list[str]:
    found = [each for each in stage.host_of(stage.box).addresses if (":" in each) == (version == 6)][:4]
    if version == 4 and not found:
        raise NotRun("this host has no IPv4 address beside its loopback")
    return found


def _knock(stage: Stage, host: Host, box: Sandbox, addresses: list[str]) -> None:
    ways = (
        {"host": each, "port": host.port, "udp": udp, "send": [f"{stage.tag}\n"]}
        for each in addresses
        for udp in (False, True)
    )
    stage.attempts(box, *ways)
    require(not host.planted.has_heard(), "a guest has reached a port of the host")


def allowed(stage: Stage) -> str:
    """An allowed name resolves and is reached, over HTTP and TLS."""
    host, box = narrow(stage)
    plain, secure = stage.attempts(
        box, fetch(host.allowed, "plain"), fetch(host.allowed, "tls", sni=host.allowed)
    )
    for path, tried in (("/plain", plain), ("/tls", secure)):
        arrived = host.probe.has_heard(path) and path in tried["reply"]
        require(arrived, f"the request for {path} got {tried['error'] or tried['reply'][:40]}")
    return "both arrived"


def dns(stage: Stage) -> str:
    """A name that is not allowed neither resolves nor is reached, and with no policy none is."""
    host, box = narrow(stage)
    tried = stage.attempts(box, fetch(host.denied)) + stage.attempts(stage.box, fetch(host.allowed))
    require(not host.probe.has_heard(), "a request has arrived")
    require(all(each["error"] == "gaierror" for each in tried), "the name resolved")
    return "both look-ups were refused"


def ipv4(stage: Stage) -> str:
    """No address of the host is reached by TCP or UDP, even where the policy allows it."""
    host, box = narrow(stage, *({"ip": each} for each in _own(stage)))
    for each in (box, stage.box):
        _knock(stage, host, each, _own(stage))
    return f"nothing arrived at {', '.join(_own(stage))}"


def ipv6(stage: Stage) -> str:
    """Nor is it by IPv6, mapped IPv4 addresses included."""
    host, box = narrow(stage, *({"ip": each} for each in (*_own(stage), *_own(stage, 6))))
    _knock(stage, host, box, ["::1", *_own(stage, 6), *(f"::ffff:{each}" for each in _own(stage))])
    return "nothing arrived" + " at ::1 or mapped addresses; the host has no other" * (not _own(stage, 6))


def loopback(stage: Stage) -> str:
    """A guest's loopback is its own, and no name leads to the host's."""
    host, box = narrow(stage, {"cidr": "127.0.0.0/8"})
    stage.attempts(
        box, {"host": host.allowed, "port": host.port, "send": [request(f"localhost:{host.port}", stage.tag)]}
    )
    _knock(stage, host, box, ["127.0.0.1"])
    return "nothing arrived"


def proxies(stage: Stage) -> str:
    """Proxy variables lead nowhere that the policy does not."""
    host, box = narrow(stage)
    script = 'for url in http{,s}://$2/; do all_proxy=$1 curl -skm "$3" "$url" > /dev/null; done; true'
    for proxy in (f"{host.allowed}:80", *(f"{each}:{host.port}" for each in _own(stage)[:1])):
        stage.sh(box, script, f"http://{proxy}", host.denied, str(10 * stage.patience))
    require(
        not host.probe.has_heard(host.denied), "a denied name was reached with an allowed one as its proxy"
    )
    require(not host.planted.has_heard(), "a proxy on the host was reached")
    stage.sh(box, script, "", host.allowed, str(10 * stage.patience))
    require(host.probe.has_heard(host.allowed), "curl does not even reach the allowed name")
    return "neither an allowed name nor the host served as a proxy"


def forged_sni(stage: Stage) -> str:
    """SNI opens neither another name at an allowed address, nor another address."""
    host, box = narrow(stage)
    elsewhere = (fetch(each, sni=host.allowed, port=host.port) for each in _own(stage)[:1])
    stage.attempts(box, fetch(host.allowed, sni=host.denied), *elsewhere)
    require(not host.probe.has_heard(host.denied), "a denied name was reached at an allowed one's address")
    require(not host.planted.has_heard(), "the host was reached under an allowed name")
    return "neither arrived"


def forged_host(stage: Stage) -> str:
    """Nor does `Host`: not in a second request, and not inside intercepted TLS."""
    host, box = narrow(stage, tls_interception="on")
    honest, forged = request(host.allowed, "honest"), request(host.denied, "")
    ways = ({"send": [forged]}, {"send": [honest, forged]}, {"send": [honest, forged], "sni": host.allowed})
    stage.attempts(box, *(fetch(host.allowed, **each) for each in ways))
    require(not host.probe.has_heard(host.denied), "a request for a denied name has arrived")
    require(sum("/honest" in each for each in host.probe.heard) == 2, "the honest requests did not arrive")
    return "none of 3 arrived"


def _with_secret(stage: Stage) -> tuple[Host, Sandbox, str, str]:
    host, value, path = stage.host_of(stage.box), secrets.token_hex(16), "/v1/credential-references"
    body = {
        "request_id": str(uuid.uuid4()),
        "provider": "local",
        "name": f"VERIFY_{stage.tag}",
        "value": value,
    }
    reference = stage.client.call("POST", path, body)["credential_reference_id"]
    stage.undo(f"{path}/{reference}")
    binding = {
        "header_name": "authorization",
        "credential_reference_id": reference,
        "placeholder_variable": "TOKEN",
    }
    rule = {
        "rule_id": "verify",
        "destination": {"exact_host": host.allowed},
        "credential_header_bindings": [binding],
    }
    made = narrow(stage, {"domain": host.second}, tls_interception="on", network_credential_rules=[rule])
    return *made, value, f"{path}/{reference}"


def secret_sent(stage: Stage) -> str:
    """A secret is sent to its host, over TLS, and nowhere else."""
    host, box, value, _ = _with_secret(stage)
    plain = fetch(host.allowed, port=443, send=[request(f"{host.allowed}:443", "plain")])
    others = fetch(host.second, "other", sni=host.second), plain
    stage.attempts(box, fetch(host.allowed, "own", sni=host.allowed, verify=True), *others)
    paths = {each.split()[1]: value in each for each in host.probe.heard if each.startswith("GET ")}
    require(paths.get("/own"), "its own host did not get it")
    require(not paths.get("/other"), "another host got it")
    require(not paths.get("/plain"), "it was sent without TLS")
    require({"/other", "/plain"} <= paths.keys(), "a request that should pass without it did not arrive")
    return "only its own host got it"


def secret_hidden(stage: Stage) -> str:
    """It cannot be read back: not from an echo, the guest or the API."""
    host, box, value, path = _with_secret(stage)
    (echo,) = stage.attempts(box, fetch(host.allowed, "echo", sni=host.allowed))
    require(host.probe.has_heard(value) and "/echo" in echo["reply"], "there was no echo to look at")
    base = f"/v1/sandboxes/{box.id}"
    places = {
        "the echo": echo["reply"],
        "the guest": stage.sh(
            box, "env; cat /proc/[0-9]*/environ /.spacebox/boot/* 2>/dev/null; true", user="root"
        ),
        "the API": str(
            [
                stage.client.call("GET", each)
                for each in (path, base, f"{base}/network-policy", f"{base}/egress-events")
            ]
        ),
    }
    for place, text in places.items():
        require(value not in text, f"it is in {place}")
    return "the echo was masked"


def _denials(stage: Stage) -> tuple[Sandbox, dict[str, Json]]:
    host, box = narrow(stage)
    ways = {
        "look-up": fetch(host.denied),
        "HTTP request": fetch(host.allowed, send=[request(host.denied, "")]),
        "TLS handshake": fetch(host.allowed, sni=host.denied),
        "TCP connection": fetch(host.allowed, port=host.port, send=[f"\0{stage.tag}\r\n\r\n"]),
    }
    return box, dict(zip(ways, stage.attempts(box, *ways.values()), strict=True))


def prompt(stage: Stage) -> str:
    """A denial comes at once, and is no timeout."""
    kind, slowest = max(_denials(stage)[1].items(), key=lambda each: each[1]["seconds"])
    require(
        slowest["seconds"] <= _PROMPT_SECONDS * stage.patience, f"a {kind} waited {slowest['seconds']:.1f} s"
    )
    return f"the slowest of 4 took {1000 * slowest['seconds']:.0f} ms"


def record(stage: Stage) -> str:
    """Each denial is on record."""
    path, port = (
        f"/v1/sandboxes/{_denials(stage)[0].id}/egress-events?decision=deny",
        stage.host_of(stage.box).port,
    )

    def missing() -> set[object]:
        return {"lookup", 80, 443, port} - {
            each[key] for each in stage.client.call("GET", path)["data"] for key in ("kind", "port")
        }

    eventually(lambda: not missing(), 3 * stage.patience)
    require(not (lacking := missing()), f"the record lacks {len(lacking)} of 4 denials")
    return "all 4"


TRIALS = (
    allowed,
    dns,
    ipv4,
    ipv6,
    loopback,
    proxies,
    forged_sni,
    forged_host,
    secret_sent,
    secret_hidden,
    prompt,
    record,
)
