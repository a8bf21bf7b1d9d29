"""A real Kubernetes cluster on a bridge with no uplink: a control plane, CoreDNS and two nodes."""

import hashlib
import io
import json
import os
import secrets
import subprocess
import tarfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness.facts import FACTS
from harness.kubernetes_machines import Machine
from harness.stores import programs

ADDRESS = "10.71.0.1"
"""Of the tests themselves, as pods see them."""
NODES = ("n1", "n2")

_BRIDGE = "kube0"
_PODS, _SERVICES = "10.72.0.0/16", "10.73.0.0/24"
_API = f"https://{ADDRESS}:6443"
_ETCD = "http://127.71.0.1"
_PAUSE = "localhost/pause:1"
_USERS = {
    "admin": "admin,admin,system:masters",
    **{name: f"system:kube-{name},{name}" for name in ("scheduler", "controller-manager", "proxy")},
    **{name: f"system:node:{name},{name},system:nodes" for name in NODES},
}

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{_PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "failCgroupV1": False,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
    "volumePluginDir": "/var/lib/volume-plugins",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/api.crt"}},
}
_COREFILE = f"""
cluster.local {{
    bind {ADDRESS}
    kubernetes cluster.local {{
        kubeconfig admin.json here
        noendpoints
    }}
}}
"""


def eventually(condition, seconds=120):
    """`until`, for conditions that start a program each time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.25)
    return value


def _ip(*lines, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(lines) + "\n", text=True, check=True)


def _pause_image(root):
    """`sleep`, in the format of `docker save`."""
    layer, image = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for path in ("bin/sleep", "lib/x86_64-linux-gnu/libc.so.6", "lib64/ld-linux-x86-64.so.2"):
            tar.add(root / "usr" / path, path)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/bin/sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(
            [{"Config": "config.json", "RepoTags": [_PAUSE], "Layers": ["layer.tar"]}]
        ).encode(),
    }
    with tarfile.open(fileobj=image, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return image.getvalue()


def _cni(number):
    ipam = {"type": "host-local", "subnet": f"10.72.{number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": ipam}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}


class Kubernetes:
    def __init__(self, folder):
        self.folder = folder
        self.nodes = {}
        self._programs = programs("kubernetes")
        self._tokens = {name: secrets.token_hex(16) for name in _USERS}
        self._stack = ExitStack()

    def close(self):
        self._stack.close()

    def start(self):
        _ip(f"link add {_BRIDGE} type bridge")
        self._stack.callback(_ip, f"link del {_BRIDGE}")
        # With an address of its own, a bridge does not take that of each new port.
        _ip(f"link set {_BRIDGE} address 06:00:0a:47:00:01 up", f"addr add {ADDRESS}/24 dev {_BRIDGE}")
        self._start_api()
        for number, name in enumerate(NODES, 1):
            self._boot(number, name)
        _ip(f"route add {_SERVICES} via 10.71.0.11")
        with ThreadPoolExecutor() as threads:
            loads = [threads.submit(self._load_images, node) for node in self.nodes.values()]
            eventually(lambda: self.try_kubectl("get", "--raw=/readyz").returncode == 0)
            self._start_controllers()
            for load in loads:
                load.result()
        for number, node in enumerate(self.nodes.values(), 1):
            self._start_agents(number, node)
        eventually(lambda: [node["spec"].get("taints") for node in self.get("nodes")] == [None, None])
        return self

    def _spawn(self, program, *arguments):
        with (self.folder / f"{program}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen([self._programs / program, *arguments], cwd=self.folder, **streams)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def _write_kubeconfig(self, folder, user):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "here", "cluster": {"server": _API, "certificate-authority": "api.crt"}}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "here", "context": {"cluster": "here", "user": user}}],
            "current-context": "here",
        }
        (folder / f"{user}.json").touch(0o600)
        (folder / f"{user}.json").write_text(json.dumps(config))

    def _start_api(self):
        # One certificate is the authority, the API's own, and its client's towards kubelet.
        request = "req -x509 -newkey rsa:2048 -nodes -keyout api.key -out api.crt"
        names = f"-subj /O=system:masters/CN=api -addext subjectAltName=IP:{ADDRESS},IP:10.73.0.1"
        names += ",DNS:kubernetes.default.svc -addext keyUsage=digitalSignature,keyEncipherment,keyCertSign"
        for command in (f"{request} {names}", "genrsa -out accounts.key 2048"):
            subprocess.run(["openssl", *command.split()], cwd=self.folder, capture_output=True, check=True)
        rows = (f"{self._tokens[name]},{identity}\n" for name, identity in _USERS.items())
        (self.folder / "tokens.csv").write_text("".join(rows))
        for user in ("admin", "scheduler", "controller-manager"):
            self._write_kubeconfig(self.folder, user)
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-peer-urls={_ETCD}:2380",
            f"--listen-client-urls={_ETCD}:2379",
            f"--advertise-client-urls={_ETCD}:2379",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}:2379",
            f"--bind-address={ADDRESS}",
            f"--advertise-address={ADDRESS}",
            f"--service-cluster-ip-range={_SERVICES}",
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-client-certificate=api.crt",
            "--kubelet-client-key=api.key",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_controllers(self):
        alone = ("--leader-elect=false", "--secure-port=0")
        self._spawn("kube-scheduler", "--kubeconfig=scheduler.json", *alone)
        self._spawn(
            "kube-controller-manager",
            "--kubeconfig=controller-manager.json",
            *alone,
            "--use-service-account-credentials",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=api.crt",
            "--flex-volume-plugin-dir=volume-plugins",
        )
        (self.folder / "Corefile").write_text(_COREFILE)
        self._spawn("coredns")

    def _boot(self, number, name):
        root, source = self.folder / name, Path(FACTS["node_root"])
        root.mkdir()
        subprocess.run(["cp", "-a", source / "etc", source / "var", root], check=True)
        files = {
            "machine-id": uuid.uuid4().hex,
            "resolv.conf": "",
            "hosts": "127.0.0.1 localhost\n",
            "containerd/config.toml": _CONTAINERD,
            "cni/net.d/pods.conflist": json.dumps(_cni(number)),
            "kubernetes/kubelet.json": json.dumps(_KUBELET),
            "kubernetes/api.crt": (self.folder / "api.crt").read_text(),
        }
        for path, text in files.items():
            (root / "etc" / path).parent.mkdir(parents=True, exist_ok=True)
            (root / "etc" / path).write_text(text)
        for user in (name, "proxy"):
            self._write_kubeconfig(root / "etc/kubernetes", user)
        shown = {"/usr": source / "usr", "/opt/bin": self._programs, "/var/cache/spacebox": FACTS["cache"]}
        node = self.nodes[name] = Machine(name, root, shown)
        self._stack.callback(node.close)
        node.boot()
        _ip(
            f"link add kube{number} master {_BRIDGE} up type veth peer name eth0 netns {node.pid}",
            f"route add 10.72.{number}.0/24 via 10.71.0.1{number}",
        )
        _ip(
            f"addr add 10.71.0.1{number}/24 dev eth0",
            "link set eth0 up",
            f"route add 10.72.{3 - number}.0/24 via 10.71.0.1{3 - number}",
            f"route add {_SERVICES} dev eth0",
            prefix=["nsenter", f"--target={node.pid}", "--net"],
        )
        node.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        node.spawn("containerd")

    def _load_images(self, node):
        eventually(lambda: os.path.exists(f"/proc/{node.pid}/root/run/containerd/containerd.sock"))
        load = ("ctr", "--namespace=k8s.io", "images", "import", "-")
        node.run(*load, input=_pause_image(Path(FACTS["node_root"])), text=False)
        with open(FACTS["image"], "rb") as image:
            node.run(*load, stdin=image)

    def _start_agents(self, number, node):
        node.spawn(
            "/opt/bin/kubelet",
            "--config=/etc/kubernetes/kubelet.json",
            f"--kubeconfig=/etc/kubernetes/{node.name}.json",
            f"--node-ip=10.71.0.1{number}",
        )
        node.spawn(
            "/opt/bin/kube-proxy",
            "--kubeconfig=/etc/kubernetes/proxy.json",
            "--proxy-mode=iptables",
            f"--cluster-cidr={_PODS}",
            "--conntrack-max-per-core=0",  # which keeps it off the real machine's settings
            "--oom-score-adj=0",
        )

    def _client(self, program, arguments, document):
        text = json.dumps(document) if isinstance(document, dict) else document
        environment = {"KUBECONFIG": str(self.folder / "admin.json"), "HOME": str(self.folder)}
        argv = [self._programs / program, *map(str, arguments)]
        return subprocess.run(
            argv, input=text or "", env=environment, capture_output=True, text=True, timeout=240
        )

    def try_kubectl(self, *arguments, document=None):
        return self._client("kubectl", arguments, document)

    def try_helm(self, *arguments, document=None):
        return self._client("helm", arguments, document)

    def kubectl(self, *arguments, document=None):
        result = self.try_kubectl(*arguments, document=document)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def get(self, kind, *options):
        return json.loads(self.kubectl("get", kind, "--output=json", *options))["items"]
