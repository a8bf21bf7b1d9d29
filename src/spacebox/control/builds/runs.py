"""Runs a build's step in a sandbox of its own, and makes a layer of what it has changed."""

from dataclasses import replace

from sqlalchemy import Connection

from spacebox.control import moves
from spacebox.control.agents import SILENCE_SECONDS, SMALL_FRAME, AgentLost, Agents, garbled, parse
from spacebox.control.builds.logs import Log
from spacebox.control.builds.workshop import Workshop
from spacebox.control.controller import Controller
from spacebox.control.egress_events import EgressEvents
from spacebox.control.grants import Grants
from spacebox.control.operations import Operations
from spacebox.host.settings import Settings
from spacebox.model import ids, limits, times
from spacebox.model.builds.requests import OPEN_POLICY, Build
from spacebox.model.builds.steps import Run
from spacebox.model.commands import Breach, CommandSpec, Exit, ExitStatus
from spacebox.model.egress.policy import Egress
from spacebox.model.errors import unmet
from spacebox.model.operations import Arguments, Operation
from spacebox.model.sandboxes import Sandbox, SandboxSpec
from spacebox.model.shapes import Resources
from spacebox.model.states import Action, State
from spacebox.model.templates import Image
from spacebox.store import operations, sandboxes
from spacebox.store.database import Database
from spacebox.wire import frames
from spacebox.wire.agent import Agreed, AttachReply, ExitReply
from spacebox.wire.grants import Grant
from spacebox.wire.racing import within

_USUAL = Resources(vcpu=2, memory_mib=2048, disk_mib=16384)
_CAUSES = {
    Breach.MEMORY: ", out of memory; --memory gives the steps more",
    Breach.DISK: ", with its disk full; --disk gives the steps more",
    Breach.PROCESSES: ", at the limit of processes",
}


def _complaint(ending: Exit) -> str:
    if ending.status is ExitStatus.TIMED_OUT:
        return f"the command took more than {limits.STEP_SECONDS} s"
    return f"the command ended with {ending.code}{_CAUSES[ending.cause] if ending.cause else ''}"


class Runs:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        controller: Controller,
        waits: Operations,
        agents: Agents,
        grants: Grants,
        events: EgressEvents,
    ) -> None:
        self._settings = settings
        self._db = db
        self._controller = controller
        self._waits = waits
        self._agents = agents
        self._grants = grants
        self._events = events

    def _sandbox(self, db: Connection, build: Build, image: Image, networked: bool) -> Sandbox:
        request, settings, now = build.request, self._settings, times.now()
        resources = request.resources.over(_USUAL.within(settings.largest_size))
        policy = request.policy or replace(OPEN_POLICY, allow_packages=settings.egress_packages)
        chosen = self._grants.select_profiles(db, build.org_id, ())
        return Sandbox(
            ids.mint(ids.Prefix.SANDBOX),
            build.org_id,
            SandboxSpec("", request.runtime, None, {}, {}, resources, None),
            State.CREATING,
            now,
            now,
            image=replace(image, apps=(), env={}),
            egress=self._grants.compose(db, build.org_id, "", policy, chosen) if networked else Egress(),
            memory_mib=resources.resolve(settings.default_size).memory_mib,
            build_id=build.id,
        )

    async def grant(self, build: Build) -> Grant:
        """What its steps may reach."""
        nothing = Image((), "root", {})
        return await self._grants.of(await self._db.read(lambda db: self._sandbox(db, build, nothing, True)))

    async def last_denial(self, shop: Workshop) -> str:
        return await self._events.last_denial(shop.org_id, shop.logged_as, shop.worker_id)

    async def _finish(self, operation: Operation) -> None:
        self._controller.kick(operation.sandbox_id)
        await self._waits.finish(operation)

    async def discard(self, build_id: str) -> None:
        """Its sandboxes."""

        def record(db: Connection) -> list[Operation]:
            return [
                operations.add(db, org_id, Action.DELETE, name, "queued", times.now(), Arguments(urgent=True))
                for name, org_id in sandboxes.of_builds(db, build_id).items()
            ]

        for operation in await self._db.write(record):
            await self._finish(operation)

    async def _command(self, sandbox: Sandbox, step: Run, log: Log) -> Exit:
        if step.script:
            await self._agents.call(sandbox, "put_script", Agreed, text=step.script)
        spec = CommandSpec(
            step.argv or (frames.SCRIPT,), step.env, step.workdir, step.user, limits.STEP_SECONDS
        )
        async with self._agents.connect(sandbox) as connection:
            connection.request("attach", start=spec, id="step", reader="build", after=0)
            await connection.reply(AttachReply)
            while True:
                kind, payload = await connection.next_frame(SMALL_FRAME, 4 * SILENCE_SECONDS)
                if kind == frames.EXIT:
                    return parse(ExitReply, payload).value()
                if kind in (frames.STDOUT, frames.STDERR):
                    log.output(payload[frames.SEQ.size :])
                elif kind != frames.HEARTBEAT:
                    raise garbled()

    async def _work(self, shop: Workshop, sandbox: Sandbox, step: Run, log: Log) -> str:
        try:
            # The agent is the guest's, and may never report the timeout.
            ending = await within(limits.STEP_SECONDS + SILENCE_SECONDS, self._command(sandbox, step, log))
        except TimeoutError:
            ending = Exit(ExitStatus.TIMED_OUT, 124, times.now())
        if ending.code:
            denial = await self._events.last_denial(sandbox.org_id, sandbox.id, sandbox.worker_id)
            raise unmet(_complaint(ending) + denial, "step_failed")
        await self._agents.call(sandbox, "end_all", Agreed, grace=0)
        return await shop.export(sandbox)

    async def try_apps(self, build: Build, image: Image) -> None:
        """Raises unless those that are required come up. After a failure, `discard` the sandbox."""

        def record(db: Connection) -> Operation:
            return moves.add(db, replace(self._sandbox(db, build, image, False), image=image))

        await self._finish(await self._db.write(record))
        await self.discard(build.id)

    async def run(self, shop: Workshop, build: Build, image: Image, step: Run, log: Log) -> str:
        """After a failure, `discard` the sandbox."""
        create = await self._db.write(
            lambda db: moves.add(db, self._sandbox(db, build, image, step.networked))
        )
        await self._finish(create)

        def read(db: Connection) -> Sandbox:
            if sandbox := sandboxes.get(db, create.sandbox_id):
                if sandbox.failure:
                    raise unmet(f"the step's sandbox has failed: {sandbox.failure.message}", "step_failed")
                return sandbox
            raise AgentLost("its sandbox is gone")

        try:
            layer = await self._work(shop, await self._db.read(read), step, log)
        except AgentLost:
            await self._db.read(read)
            raise
        await self.discard(build.id)
        return layer
