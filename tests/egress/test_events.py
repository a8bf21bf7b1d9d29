"""The record of what a sandbox tried."""

from datetime import UTC, datetime

import pytest
from harness.api import SSE, events
from harness.egress import PATIENT, curl, intercepting, policy, recorded, statuses
from harness.waiting import until
from harness.world import RECORDS

from spacebox.model import limits

ORIGIN, OTHER = RECORDS["origin.test"], RECORDS["other.test"]

FLOOD = f"""{PATIENT}
import sys
with socket.socket(type=socket.SOCK_DGRAM) as sock:
    for number in range(int(sys.argv[1])):
        question = b"\\7n%06d\\4test\\0\\0\\1\\0\\1" % number
        sock.sendto(bytes(5) + b"\\1" + bytes(6) + question, ("192.0.2.53", 53))
        sock.recv(512)
"""


def test_each_look_up_connection_and_request_is_recorded_and_outlasts_the_sandbox(under):
    began, box = datetime.now(UTC), under(intercepting("origin.test"))
    body = curl(box, "-d", "12345", "https://origin.test/a?token=private").body
    statuses(box, "http://other.test/", f"http://{OTHER}:8080/")
    box.act("delete")
    found = box.egress_events(limit=2)
    fields = ("kind", "host", "address", "port", "decision", "reason")
    assert {tuple(map(each.get, fields)) for each in found if each["kind"] != "connection_end"} == {
        ("lookup", "origin.test", ORIGIN, None, "allow", "allowed_name"),
        ("connection", "origin.test", ORIGIN, 443, "allow", "allowed_name"),
        ("request", "origin.test", ORIGIN, 443, "allow", "allowed_name"),
        ("lookup", "other.test", None, None, "deny", "default_deny"),
        ("connection", None, OTHER, 8080, "deny", "default_deny"),
    }
    (request,) = [each for each in found if each["kind"] == "request"]
    told = [request[name] for name in ("method", "path", "status", "bytes_sent", "bytes_received", "rule")]
    assert told == ["POST", "/a", 200, 5, len(body), "domain origin.test"]
    assert [each["sequence"] for each in found] == list(range(1, len(found) + 1))
    assert all(began <= datetime.fromisoformat(each["time"]) <= datetime.now(UTC) for each in found)
    assert box.egress_events(decision="deny") == [each for each in found if each["decision"] == "deny"]


def test_an_open_connection_is_on_record_before_it_ends(under, world):
    box = under(policy("origin.test"))
    box.start(["curl", "-s", "http://origin.test/held"])
    assert recorded(box, kind="connection", host="origin.test")
    world.released.set()
    assert recorded(box, kind="connection_end")[0]["bytes_received"] > 0


def test_the_stream_follows_resumes_and_ends_with_the_sandbox(api, under):
    box = under(policy())
    with api.stream("GET", f"{box.path}/egress-events", headers=SSE) as response:
        frames = events(response)
        statuses(box, "http://first.test/")
        first = next(frames)
        statuses(box, "http://second.test/")
        box.act("delete")
        rest = list(frames)
    assert (first["host"], rest[-1]["host"]) == ("first.test", "second.test")
    again = api.get(f"{box.path}/egress-events", headers=SSE | {"Last-Event-ID": str(first["_id"])})
    assert list(events(again)) == rest


def test_another_organization_reads_neither_record_nor_policy(under, tenant):
    box = under(policy())
    paths = (f"{box.path}/egress-events", f"{box.path}/network-policy")
    assert [tenant.api.get(path, headers=h).status_code for path in paths for h in ({}, SSE)] == [404] * 4


@pytest.mark.slow
def test_the_record_is_bounded_and_counts_what_it_drops(api, under):
    box, count = under(policy()), limits.EGRESS_EVENTS + 500
    box.sh(["python3", "-c", FLOOD, str(count)])
    until(lambda: api.get(f"{box.path}/egress-events").json()["dropped"] >= 500)
    kept = box.egress_events(limit=limits.PAGE_ITEMS)
    assert len(kept) <= limits.EGRESS_EVENTS
    assert len(kept) + api.get(f"{box.path}/egress-events").json()["dropped"] == count
