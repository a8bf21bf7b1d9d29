"""The chart, on a real Kubernetes with two nodes. The tests share one release, and the last removes it."""

import copy
import json
import secrets
import shutil
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from harness import files, ports
from harness.api import Api, Box, key
from harness.facts import FACTS
from harness.kubernetes import ADDRESS, NODES, Kubernetes, eventually
from harness.kubernetes_machines import require_cgroup_v1
from harness.server import CHECKOUT
from harness.stores import S3, Postgresql

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.timeout(400)]

CHART = CHECKOUT / "deploy/helm/spacebox"
NAME = "spacebox"
RESERVES = "spacebox.dev/reserves"
AS_CONTROL = f"--as=system:serviceaccount:default:{NAME}-control"
COUNTER = "n=0; while :; do echo $((n += 1)) > /tmp/n.new; mv /tmp/n.new /tmp/n; sleep 0.2; done"


class Release:
    def __init__(self, kubernetes):
        self.kubernetes = kubernetes
        repository, tag = FACTS["image_name"].split(":")
        self.values = {
            "existingSecret": "stores",
            "image": {"repository": repository, "tag": tag},
            "settings": {"SPACE_POOL_SLOTS": 0},
            "control": {"replicas": 2},
            "reservations": {"scheduleSeconds": 20},
            "ingress": {"enabled": True, "host": "boxes.test", "previewDomain": "previews.test"},
        }

    def helm(self, *command):
        values = (f"--values={CHART}/values-kind.yaml", "--values=-")
        return self.kubernetes.try_helm(*command, NAME, CHART, *values, document=self.values)

    def apply(self):
        result = self.helm("upgrade", "--install", "--wait", "--timeout=200s")
        assert result.returncode == 0, result.stderr + self.kubernetes.kubectl("events") + self.logs()

    def connect(self):
        (service,) = self.kubernetes.get("services", f"--field-selector=metadata.name={NAME}")
        urls = [f"http://{service['spec']['clusterIP']}:{port}" for port in (8080, 8090)]
        self.api = Api(*urls, json.loads(self.in_control("spacebox", "env", "--json"))["SPACE_API_TOKEN"])
        self.operator = Api(*urls, self.in_control("cat", "/var/lib/spacebox/credentials/operator.key"))
        # A replica may end between two requests.
        self.api.headers["Connection"] = self.operator.headers["Connection"] = "close"
        self.await_workers()
        assert set(NODES) <= set(self.in_control("spacebox", "fleet", "ls").split())

    def in_control(self, *argv):
        return self.kubernetes.kubectl("exec", f"deploy/{NAME}-control", "--", *argv).strip()

    def workers(self):
        return {each["name"]: each for each in self.operator.get("/admin/api/v1/workers").json()}

    def await_workers(self):
        eventually(lambda: {name for name, each in self.workers().items() if each["reachable"]} == {*NODES})

    def pods(self, component):
        return self.kubernetes.get("pods", f"--selector=app.kubernetes.io/component={component}")

    def reservations(self):
        return self.kubernetes.get("pods", f"--selector={RESERVES}={NAME}")

    def reserved(self):
        """The node, CPUs and MiB of each."""
        return sorted(map(room_of, self.reservations()))

    def evict(self, pod):
        """Returns once it is gone."""
        self.kubernetes.kubectl("delete", "pod", pod["metadata"]["name"])

    def logs(self):
        """Of the pods that there are now."""
        paths = self.kubernetes.folder.glob("n?/var/log/pods/*/*/*.log")
        return "".join(f"\n{path.parent.parent.name}:\n{path.read_text()[-6000:]}" for path in paths)

    def leftovers(self):
        found = [pod["metadata"]["name"] for pod in self.reservations()]
        for node in self.kubernetes.nodes.values():
            found += (node.root / "var/lib/spacebox/worker/instances").iterdir()
            found += node.sandbox_cgroups()
            table = Path(f"/proc/{node.pid}/mountinfo").read_text().splitlines()
            found += [line for line in table if " /var/lib/spacebox/" in line]
        return found

    def clear(self):
        for sandbox in self.api.get("/v1/sandboxes").json()["data"]:
            Box(self.api, sandbox["id"]).act("delete")
        for kind in ("snapshots", "volumes"):
            for each in self.api.get(f"/v1/{kind}").json()["data"]:
                self.api.delete(f"/v1/{kind}/{each['id']}").raise_for_status()


def room_of(pod):
    (container,) = pod["spec"]["containers"]
    cpu, memory = (container["resources"]["requests"][name] for name in ("cpu", "memory"))
    cpus = Decimal(cpu.removesuffix("m")) / (1000 if cpu.endswith("m") else 1)
    return pod["spec"].get("nodeName", ""), float(cpus), int(memory[:-2]) * {"Mi": 1, "Gi": 1024}[memory[-2:]]


def is_counting(box):
    script = 'n=$(cat /tmp/n); while [ "$n" = "$(cat /tmp/n)" ]; do sleep 0.1; done'
    return box.run(script, timeout="20s").code == 0


@pytest.fixture(scope="module")
def kubernetes(sealed, tmp_path_factory):
    require_cgroup_v1()
    with closing(Kubernetes(tmp_path_factory.mktemp("kubernetes"))) as cluster:
        yield cluster.start()
    shutil.rmtree(cluster.folder)


@pytest.fixture(scope="module")
def postgresql_host(kubernetes, tmp_path_factory):
    with closing(Postgresql(tmp_path_factory.mktemp("postgresql"), ADDRESS)) as server:
        yield server.start()


@pytest.fixture(scope="module")
def s3_host(kubernetes, tmp_path_factory):
    # Its sockets have fixed names in /tmp, where two servers would reach each other's.
    apart = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmp /tmp && exec "$@"', "sh"]
    with closing(S3(tmp_path_factory.mktemp("s3"), ADDRESS, apart)) as server:
        yield server.start()
    shutil.rmtree(server.folder)


@pytest.fixture(scope="module")
def installed(kubernetes, s3_host, postgresql_host):
    variables = {
        "SPACE_DATABASE_URL": postgresql_host.url(postgresql_host.new_database()),
        "SPACE_BLOB_URL": s3_host.url("kubernetes"),
        "SPACE_MASTER_KEY": secrets.token_hex(32),
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "stores"}, "stringData": variables}
    kubernetes.kubectl("create", "--filename=-", document=secret)
    release = Release(kubernetes)
    release.apply()
    release.connect()
    with closing(release.api), closing(release.operator):
        yield release


@pytest.fixture
def release(installed):
    yield installed
    print(logs := installed.logs())
    installed.clear()
    try:
        eventually(lambda: not installed.leftovers(), 30)
    finally:
        assert installed.leftovers() == []
    assert "Traceback" not in logs


def test_the_chart_has_no_default_secret(kubernetes):
    bare = Release(kubernetes)
    del bare.values["existingSecret"]
    assert "set existingSecret" in bare.helm("template").stderr


def test_the_values_for_kvm_hold_workers_and_reservations_to_those_nodes(kubernetes):
    text = Release(kubernetes).helm("template", f"--values={CHART}/values-kvm.yaml").stdout
    kubernetes.kubectl("apply", "--dry-run=server", "--filename=-", document=text)
    documents = [each for each in text.split("\n---\n") if "spacebox.dev/kvm" in each]
    assert sorted(each.partition("\nkind: ")[2].split()[0] for each in documents) == [
        "ConfigMap",
        "DaemonSet",
    ]


def test_a_sandbox_has_its_pod_for_as_long_as_it_has_an_instance(release):
    box = release.api.create(resources={"vcpu": 2, "memory_mib": 256})

    def await_pods(*boxes):
        eventually(lambda: release.reserved() == sorted((each.read()["worker"], 0.2, 256) for each in boxes))

    assert release.reserved() == [(box.read()["worker"], 0.2, 256)]
    files.write(box, "/var/tmp/note", b"first")
    box.start(COUNTER)
    ports.serve(box, 3000)
    session = box.session("port", port=3000, protocol="http")["attach"]
    headers = {"Authorization": f"Bearer {session['token']}"}
    assert box.api.get(f"{box.api.data_plane_url}{session['url']}/seen", headers=headers).status_code == 200

    box.act("pause", "wake")
    snapshot = box.checkpoint()
    (child,) = box.fork()
    await_pods(box, child)
    assert files.read(child, "/var/tmp/note") == b"first"
    child.act("delete")

    files.write(box, "/var/tmp/note", b"second")
    box.result("rollback", snapshot_name=snapshot)
    box.act("wake")
    assert files.read(box, "/var/tmp/note") == b"first"
    await_pods(box)

    box.act("suspend")
    await_pods()
    box.act("wake")
    await_pods(box)
    assert is_counting(box)

    box.act("stop")
    await_pods()
    box.act("start")
    await_pods(box)
    assert files.read(box, "/var/tmp/note") == b"first"


def test_an_evicted_sandbox_with_a_volume_is_suspended_and_wakes_where_that_is(release):
    release.api.post("/v1/volumes", json={"name": "data", "size_mib": 64}, headers=key()).raise_for_status()
    box = release.api.create(volume_mounts=[{"volume": "data"}])
    box.sh("echo kept > /volumes/data/note")
    (pod,) = release.reservations()
    release.evict(pod)
    assert (box.state, box.read()["snapshot_stored"]) == ("suspended", True)
    box.act("wake")
    assert (box.read()["worker"], box.sh("cat /volumes/data/note")) == (pod["spec"]["nodeName"], "kept")


def test_a_slot_has_a_pod_which_a_warm_create_takes_over(release):
    def size(slots):
        pool = {"template": "seed", "slots": slots, "memory_mib": 128}
        release.operator.put("/admin/api/v1/pools", json=pool).raise_for_status()

    def await_spares():
        eventually(lambda: release.reserved() == [(node, 0.1, 128) for node in NODES])

    size(1)
    await_spares()
    release.evict(release.reservations()[0])
    await_spares()
    spares = release.reservations()
    box = release.api.create(resources={"memory_mib": 128})
    assert box.start_path == "pool"
    size(0)
    (kept,) = eventually(lambda: len(pods := release.reservations()) == 1 and pods)
    assert kept["metadata"]["uid"] in [pod["metadata"]["uid"] for pod in spares]
    assert kept["spec"]["nodeName"] == box.read()["worker"]


def test_a_create_that_cannot_be_scheduled_says_why(release):
    error = release.api.try_create(resources={"vcpu": 32})["terminal_error"]
    assert "Insufficient cpu" in json.dumps(error)


def test_a_create_past_the_namespaces_quota_says_why(release):
    kubectl = release.kubernetes.kubectl
    kubectl("create", "quota", "little", "--hard=requests.memory=1Gi")
    try:
        eventually(lambda: release.kubernetes.get("quota")[0].get("status", {}).get("used"))
        error = release.api.try_create(resources={"memory_mib": 2048})["terminal_error"]
    finally:
        kubectl("delete", "quota", "little")
    assert "exceeded quota: little" in json.dumps(error)


def test_a_drain_returns_once_the_sandbox_has_moved_with_its_process(release):
    box = release.api.create()
    box.start(COUNTER)
    node = box.read()["worker"]
    (other,) = set(NODES) - {node}
    try:
        release.kubernetes.kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data")
        now = box.read()
        assert (now["worker"], now["state"]) == (other, "running")
        assert release.kubernetes.nodes[node].sandbox_cgroups() == []
        assert release.reserved() == [(other, 0.1, 512)]
        assert is_counting(box)
        assert release.api.create().read()["worker"] == other
    finally:
        release.kubernetes.kubectl("uncordon", node)


def test_an_evicted_sandbox_that_no_node_takes_stays_suspended(release):
    box = release.api.create()
    box.start(COUNTER)
    release.kubernetes.kubectl("cordon", *NODES)
    try:
        release.evict(*release.reservations())
    finally:
        release.kubernetes.kubectl("uncordon", *NODES)
    assert (box.state, box.read()["snapshot_stored"]) == ("suspended", True)
    box.act("wake")
    assert is_counting(box)


def test_an_upgrade_replaces_control_and_workers_and_leaves_sandboxes_running(release):
    def uids():
        return {pod["metadata"]["uid"] for name in ("control", "worker") for pod in release.pods(name)}

    def instances():
        return [sorted(node.sandbox_cgroups()) for node in release.kubernetes.nodes.values()]

    box = release.api.create()
    box.start(COUNTER)
    old, before = uids(), (instances(), release.reservations()[0]["metadata"]["uid"])
    release.values["settings"]["SPACE_MAX_PROCESSES"] = 600
    release.apply()
    eventually(lambda: not old & uids())
    release.kubernetes.kubectl("rollout", "status", f"daemonset/{NAME}-worker")
    for node in NODES:  # `reachable` may still speak of the old one
        eventually(lambda node=node: release.operator.get(f"/metrics/worker?worker={node}").is_success)
    release.await_workers()
    assert is_counting(box)
    assert (instances(), release.reservations()[0]["metadata"]["uid"]) == before
    box.act("suspend", "wake")


def test_a_worker_gets_no_token_and_no_key_to_the_stores(release):
    script = "env; ls /var/run/secrets 2>&1; true"
    seen = release.kubernetes.kubectl("exec", f"daemonset/{NAME}-worker", "--", "sh", "-c", script)
    assert [word for word in ("DATABASE", "BLOB", "MASTER_KEY") if word in seen] == []
    assert "No such file" in seen


def test_control_reads_no_secret_and_touches_only_harmless_pods(release):
    def refusal(*arguments, document=None):
        return release.kubernetes.try_kubectl(AS_CONTROL, *arguments, document=document).stderr

    for right in ("get secret/stores", "patch secret/stores", "list secrets", "get nodes", "create jobs"):
        assert release.kubernetes.try_kubectl(AS_CONTROL, "auth", "can-i", *right.split()).stdout == "no\n"
    assert "forbidden" in refusal("get", "secret", "stores")

    (pattern,) = release.kubernetes.get("configmaps", f"--field-selector=metadata.name={NAME}")
    spec = json.loads(pattern["data"]["pod.json"])

    def create(container=(), labels=(), **changes):
        metadata = {"name": "trial", "labels": {RESERVES: NAME, **dict(labels)}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": copy.deepcopy(spec) | changes}
        pod["spec"]["containers"][0].update(container)
        return refusal("create", "--dry-run=server", "--filename=-", document=pod)

    assert create() == ""
    assert "nothing of the node" in create(hostPID=True)
    assert "no volume" in create(volumes=[{"name": "stores", "secret": {"secretName": "stores"}}])
    assert "no token" in create(automountServiceAccountToken=True)
    assert "no privilege" in create({"securityContext": {"privileged": True}})
    assert "only sleeps" in create({"command": ["true"]})
    assert "only sleeps" in create({"image": "localhost/other:1"})
    assert "only sleeps" in create({"envFrom": [{"secretRef": {"name": "stores"}}]})
    assert "another component" in create(labels={"app.kubernetes.io/component": "control"})
    assert "reservation pods only" in create(labels={RESERVES: "other"})
    worker = release.pods("worker")[0]["metadata"]["name"]
    assert "reservation pods only" in refusal("delete", "pod", worker, "--dry-run=server")


def test_an_uninstall_leaves_no_pod(installed):
    kubernetes = installed.kubernetes
    pool = {"template": "seed", "slots": 1, "memory_mib": 128}
    installed.operator.put("/admin/api/v1/pools", json=pool).raise_for_status()
    eventually(installed.reservations)
    result = kubernetes.try_helm("uninstall", NAME)
    assert result.returncode == 0, result.stderr + installed.logs()
    eventually(lambda: not kubernetes.get("pods,roles,jobs,validatingadmissionpolicies"), 60)
    assert installed.leftovers() == []
