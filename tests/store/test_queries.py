"""Every query runs on both databases."""

import importlib
import inspect
import pkgutil
from datetime import timedelta

from sqlalchemy import TextClause, event
from sqlalchemy.sql import visitors

from spacebox import store
from spacebox.model.accounts import ApiKey, Organization, Role, ScopedToken, Surface, User
from spacebox.model.approvals import Approval, ApprovalState
from spacebox.model.audit import Actor, ActorKind, Entry, Filter
from spacebox.model.builds.requests import Build, BuildState, Cached, Request, Source
from spacebox.model.commands import CommandSpec, Exit, ExitStatus
from spacebox.model.egress.credentials import Provider, Reference
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.model.egress.policy import Policy, Subject
from spacebox.model.fleet import Reservation, Worker
from spacebox.model.operations import EventType, Outcome
from spacebox.model.parcels import Blob, Saved
from spacebox.model.ports import Exposure, Place
from spacebox.model.quotas import Quotas
from spacebox.model.sandboxes import SandboxFilter
from spacebox.model.sessions import Kind, Session
from spacebox.model.shapes import RuntimeName, Shape, Size
from spacebox.model.snapshots import Origin, Retention, Snapshot
from spacebox.model.states import Action, State
from spacebox.model.templates import Image, Input, Layer, Release
from spacebox.model.volumes import Mount, Volume
from spacebox.model.webhooks import Delivery, Topic, Webhook
from spacebox.store import (
    accounts,
    approvals,
    audit,
    blobs,
    builds,
    claims,
    credentials,
    egress_logs,
    expiry,
    exposures,
    idempotency,
    layers,
    news,
    operations,
    pools,
    quotas,
    registry_logins,
    reservations,
    sandboxes,
    scoped_tokens,
    sealed,
    sessions,
    snapshots,
    templates,
    volumes,
    webhooks,
    workers,
)


def queries():
    for found in pkgutil.iter_modules(store.__path__):
        module = importlib.import_module(f"{store.__name__}.{found.name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if not name.startswith("_") and list(inspect.signature(function).parameters)[:1] == ["db"]:
                yield function


def calls(db, now):
    """Each query with its arguments, in an order that works."""
    sandbox = sandboxes.get(db, "sbx")
    operation = operations.add(db, "org", Action.PAUSE, "sbx", "queued", now)
    session = Session("proc", "org", "sbx", CommandSpec(("true",), {}), "hash", now, now, now, now)
    key = idempotency.Key.of("org", "create", "key")
    release = Release(Image(("sha256:aa",), "user", {}), "x86_64", 1, now, {})
    seed = templates.obtain(db, templates.SYSTEM, "seed", now)
    origin = Origin(sandbox.spec, release.image, Shape(RuntimeName.GVISOR, Size(1, 128, 1)))
    return {
        accounts.add_organization: [Organization("other", "other", now)],
        accounts.get_organization: ["org"],
        accounts.organization_named: ["default"],
        accounts.list_organizations: [],
        accounts.remove_organization: ["other"],
        accounts.add_user: [User("bob", "org", "bob@local", Role.MEMBER, False, None, now)],
        accounts.get_user: ["bob"],
        accounts.user_by_email: ["bob@local"],
        accounts.list_users: ["org"],
        accounts.set_role: ["bob", Role.ADMIN],
        accounts.set_password: ["bob", "hash"],
        accounts.add_login: ["hash", "bob", now],
        accounts.user_by_login: ["hash", now],
        accounts.remove_login: ["hash"],
        accounts.add_key: [ApiKey("key", "org", "ci", "bob", "", (Surface.NATIVE,), False, "hash", now, now)],
        accounts.get_key: ["key"],
        accounts.key_by_token: ["hash"],
        accounts.list_keys: ["org", False],
        accounts.note_key_use: ["key", now],
        accounts.succeed_key: [
            "key",
            ApiKey("next", "org", "ci", "bob", "", (), False, "other", now, now),
            now,
        ],
        accounts.revoke_key: ["key", now],
        accounts.remove_user: ["bob"],
        idempotency.remember: [key, "op", now],
        idempotency.replayed: [key, now + timedelta(days=2)],
        operations.add: ["org", Action.WAKE, "sbx", "queued", now],
        operations.advance: [operation, EventType.CLAIMED, "running", now],
        operations.get: [operation.id],
        operations.oldest_open: ["sbx"],
        operations.newest_open: ["sbx"],
        operations.sandboxes_with_open_ones: [],
        operations.events: [operation.id, 2**63 - 1, 10],
        sessions.add: [session],
        sessions.get: ["proc"],
        sessions.update: [session, {"started_at": now}],
        sessions.mark_started: ["proc", sandbox, now],
        templates.obtain: ["org", "own", now],
        templates.add_release: [seed.id, release, [Input("FROM scratch")], now],
        templates.put_tag: [seed.id, "latest", release.image.digest, now],
        pools.put: [seed.id, "own:latest", Shape(RuntimeName.GVISOR, Size(1, 512, 4096)), 2],
        pools.all_sized: [],
        pools.template_names: ["org"],
        templates.touch: [seed.id, release.image.digest, now],
        templates.find: ["org", "seed"],
        templates.tags_of: [seed.id],
        templates.whole: [seed],
        templates.matching: [seed.id, None, "sha256:"],
        templates.inputs: [seed.id, release.image.digest],
        templates.page: ["org", "", 10],
        templates.count: ["org"],
        templates.update: [seed.id, now, {"network_policy": Policy()}],
        layers.note: [Layer("sha256:aa", 1), now],
        layers.touch: [["sha256:aa"], now],
        layers.last_uses: [],
        layers.size_of: [["sha256:aa"]],
        layers.sizes: [],
        layers.forget: ["sha256:aa"],
        layers.remember: ["org", "key", Cached.of(()), now],
        layers.recall: ["org", "key", now],
        layers.cache_entries: [],
        layers.drop_entry: ["org", "key"],
        layers.drop_cache: ["org"],
        layers.all_releases: [],
        layers.drop_release: [seed.id, release.image.digest],
        layers.images_in_use: [],
        layers.uploaded: [now],
        templates.remove: [seed.id],
        builds.add: [Build("bld", "org", "own", False, Request("own", (), Source()), BuildState.QUEUED, now)],
        builds.get: ["bld"],
        builds.update: ["bld", {"attempts": 1}],
        builds.all_open: [],
        builds.count_open: ["org"],
        builds.newest_first: ["org", False, "own", "z", 10],
        builds.append_log: ["bld", "text"],
        builds.log: ["bld", 0, 10],
        builds.add_upload: ["upl", "org", "sha256:aa", now],
        builds.count_uploads: ["org", "upl", now],
        builds.renew_upload: ["org", "upl", now, now],
        builds.add_draft: ["bld", "org", Request("own", (), Source()), now],
        builds.count_drafts: ["org", now],
        builds.draft: ["org", "bld", now],
        builds.remove_draft: ["bld"],
        builds.take_upload: ["org", "upl", now],
        registry_logins.add: [registry_logins.Login("org", "images.test", "name", "sealed", now)],
        registry_logins.of_organization: ["org"],
        registry_logins.remove: ["org", "images.test"],
        sandboxes.of_builds: ["bld"],
        sandboxes.hidden_for: [],
        credentials.add: [Reference("ref", "org", "NAME", Provider.LOCAL, now, now), "sealed"],
        credentials.of_organization: ["org"],
        credentials.sealed_values: ["org", ["ref"]],
        credentials.set_value: [Reference("ref", "org", "NAME", Provider.LOCAL, now, now), "sealed anew"],
        credentials.add_uses: ["sbx", ["ref"]],
        credentials.users_of: ["ref"],
        credentials.remove_uses: ["sbx"],
        credentials.remove: ["ref"],
        egress_logs.add: ["sbx", "org"],
        egress_logs.append: ["sbx", "batch", [Event(now, EventKind.LOOKUP, Reason.DEFAULT_DENY)], 1],
        egress_logs.get: ["sbx"],
        egress_logs.events: ["sbx", False, 0, 10],
        egress_logs.close: ["sbx", now],
        sandboxes.get: ["sbx"],
        sandboxes.lock: ["sbx"],
        sandboxes.update: [sandbox, {"state": State.PAUSED}],
        sandboxes.matching: ["org", SandboxFilter(("paused",), (("job", "17"),)), (now, "z"), 10],
        sandboxes.any_in: ["org"],
        sandboxes.ids_in: [{State.PAUSED}],
        sandboxes.due: [now, 10],
        sandboxes.next_due: [],
        sandboxes.count_queued: ["org"],
        sandboxes.relabel: [sandbox],
        idempotency.forget: [key],
        operations.note: [operation, Outcome()],
        operations.all_open: ["sbx"],
        operations.of_sandbox: ["sbx", now],
        sessions.newest_first: ["sbx", [Kind.PROCESS], (now, "z"), now, 10],
        exposures.put: [Exposure("sbx", 80, False, True, now, now)],
        exposures.get: [Place("sbx", 80)],
        exposures.of_sandbox: ["sbx"],
        scoped_tokens.add: [ScopedToken("token", "sbx", (), "hash", "issuer", now, now)],
        scoped_tokens.by_hash: ["hash", now],
        scoped_tokens.of_sandbox: ["sbx", now],
        scoped_tokens.remove: ["sbx", "token"],
        snapshots.add: [Snapshot("snap", "org", "sbx", None, Retention.SANDBOX, True, origin, now)],
        snapshots.get: ["snap"],
        snapshots.newest_first: ["org", "sbx", "z", 10],
        snapshots.kept: ["org", "sbx", "label", "z", 10],
        snapshots.move_label: [
            Snapshot("snap", "org", "sbx", None, Retention.KEPT, True, origin, now),
            "label",
        ],
        snapshots.mark_ready: ["snap", 1, "one"],
        snapshots.unlist: [["snap"]],
        snapshots.unlist_of_sandbox: ["sbx"],
        snapshots.everyone: [],
        snapshots.made_by: ["one"],
        snapshots.any_unused: [],
        snapshots.remove_unused: [],
        volumes.add: [Volume("vol", "org", "data", 16, RuntimeName.GVISOR, now)],
        volumes.get: ["vol"],
        volumes.find: ["org", "data"],
        volumes.of_organization: ["org"],
        volumes.update: ["vol", {"ready": True}],
        volumes.add_use: ["sbx", Mount("vol", "data", "/data", True)],
        volumes.users: ["vol", 10],
        volumes.everyone: [],
        volumes.lock_unsettled: ["org"],
        volumes.settle: ["org", RuntimeName.GVISOR, "one"],
        volumes.on: ["one"],
        volumes.remove_unready: [now],
        volumes.remove: ["vol"],
        quotas.put: ["org", Quotas(1)],
        quotas.lock: ["org"],
        quotas.usage: ["org"],
        workers.add: [Worker("one", now)],
        workers.get: ["one"],
        workers.update: ["one", {"reachable": True}],
        workers.everyone: [],
        workers.add_token: ["token", 1, now],
        workers.use_token: ["token", now],
        workers.remove: ["one"],
        sandboxes.depending_on: ["one"],
        sandboxes.failed_on: ["one"],
        volumes.unsettle: ["none"],
        sealed.change_all: [str.upper],
        sandboxes.count_by_worker: [],
        sandboxes.resting_on: ["snap"],
        sandboxes.everyone: [],
        sandboxes.leave: ["one"],
        sandboxes.leave_all: [],
        claims.add_replica: ["home-1", now],
        claims.take_abandoned: ["home-1", now + timedelta(days=1), 10],
        claims.take: ["sbx", "home-1"],
        claims.taken: [["sbx"]],
        claims.release: ["sbx", "home-1"],
        claims.remove_replicas: ["home-", now],
        claims.set_shared_key: ["name", "sealed"],
        claims.shared_key: ["name"],
        blobs.add: [
            blob := Blob("key", now, "snapshot/snap", saved=Saved(1, 1, True, True, "", (), ("drive/a",)))
        ],
        blobs.replace: [blob],
        blobs.get: [blob.parcel],
        blobs.among: [[blob.parcel]],
        blobs.of_sandbox: ["sbx"],
        blobs.vouch: ["sha256:aa"],
        blobs.vouched: [],
        blobs.drop_unneeded: [now],
        blobs.drop: [[blob.parcel], now],
        blobs.drop_of_sandbox: ["sbx", now],
        blobs.due: [now, 10],
        blobs.remove: [["key"]],
        reservations.add: [pod := Reservation("pod", 1, 128, sandbox_id="sbx")],
        reservations.of: ["sbx", 1],
        reservations.spare: [Size(1, 128, 1), ["one"]],
        reservations.uses: [],
        reservations.update: ["pod", {"made": True}],
        reservations.remove: [pod],
        audit.add: [entry := Entry("1", now, "org", Actor(ActorKind.KEY), "logIn")],
        audit.conclude: [entry],
        audit.matching: [Filter("org", "sbx", "logIn", now, now), "0", 10, {"oldest_first": True}],
        webhooks.add: [hook := Webhook("hook", "org", "https://a.test", tuple(Topic), "sealed", now)],
        webhooks.get: ["hook"],
        webhooks.of_organization: ["org"],
        webhooks.subscribers: [Topic.TEST],
        webhooks.queue: [hook, Topic.TEST, {}, {}],
        webhooks.announce: ["org", Topic.TEST, {}, {}],
        webhooks.update: [Delivery("msg", "hook", Topic.TEST, "", now, now), {"attempts": 1}],
        webhooks.next_due: [["other"]],
        webhooks.first_due: [now, []],
        webhooks.newest_first: ["hook", "z", 10],
        webhooks.count_waiting: [],
        approvals.add: [asked := Approval("apr", "org", "sbx", Subject("a.test", 1), None, "rule", now, now)],
        approvals.get: ["apr"],
        approvals.lock: ["apr"],
        approvals.newest_first: ["org", "sbx", ApprovalState.PENDING, "z", 10],
        approvals.overdue: [now, 10],
        approvals.count_pending: [],
        approvals.end: [asked, ApprovalState.DENIED, now],
        webhooks.remove: ["hook"],
        operations.newest_first: ["org", "sbx", "z", 10],
        operations.creates: ["org", now, 10],
        operations.backlog: [],
        sessions.unfinished: ["org", now, 10],
        sessions.mark_ended: [session, Exit(ExitStatus.EXITED, 0, now)],
        sandboxes.count_by_state: ["org"],
        sandboxes.remove: ["sbx"],
        sandboxes.add: [sandbox],
        expiry.sweep: [now],
    }


def test_every_query_runs_and_uses_no_raw_sql(db, now):
    planned, sent = calls(db, now), []
    assert set(queries()) ^ set(planned) == {news.tell}, "add the new query to `calls`"

    @event.listens_for(db, "before_execute")
    def note(_, statement, many, one, options):
        assert not any(isinstance(part, TextClause) for part in visitors.iterate(statement))
        sent.append(statement)

    for query, arguments in planned.items():
        sent.clear()
        changes = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
        if inspect.isgenerator(result := query(db, *arguments, **changes)):
            list(result)
        assert sent, query
