"""All the commands that the agent knows, and the limits that span them."""

import _thread
import os
import signal
import threading
import time

from spacebox.guest import groups
from spacebox.guest.command import TIMEOUT, Command
from spacebox.guest.output import Budget, Log, Reader
from spacebox.guest.refusal import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json
    from spacebox.guest.groups import Group, Groups

FINISHED_COMMANDS = 1024  # Limit on commands and ports: Ended commands that are kept
_FINISHED_WEIGHT = 4 * 1024 * 1024
_PATROL_SECONDS = 1.0
_REAP_SECONDS = 2.0


class Table:
    def __init__(self, output_bytes: int, max_processes: int, all_groups: "Groups") -> None:
        self._groups = all_groups
        self._budget = Budget(output_bytes)
        # A program that gives up at the limit has just left it, with its own threads.
        self._max_processes = max_processes - max_processes // 32
        self._changed = threading.Condition()
        self._commands: dict[str, Command] = {}
        self._starting: set[str] = set()
        self._alive: dict[str, Command] = {}
        self._weight = 0
        self._alarm = threading.Event()
        self._next_patrol: float | None = None
        self._enforcing = threading.Lock()
        self._last_process = 0.0
        self.apps: set[str] = set()
        """Those that are started again when they fail."""

    def start(self, process_id: str, spec: "Json", defaults: "Json", reader_name: str) -> Reader | None:
        """Returns the command's first reader. A second start of one id does nothing."""
        with self._changed:
            if process_id in self._commands or process_id in self._starting:
                return None
            command = Command(process_id, spec, Log(self._budget), self._groups)
            self._starting.add(process_id)
        reader = command.log.attach(reader_name, 0)
        try:
            self.enforce_process_limit()
            command.start(spec, defaults, self.enforce_process_limit)
        except Refusal as refusal:
            command.refusal = refusal.with_traceback(None)
        except OSError as error:
            command.refusal = Refusal("internal", f"the command could not be started: {error}")
        finally:
            with self._changed:
                self._starting.remove(process_id)
                self._commands[process_id] = self._alive[process_id] = command
                self._weight += command.weight
                self._forget_oldest()
                self._changed.notify_all()
                due = self._next_patrol
                if due is None or (command.deadline or due) < due:
                    self._alarm.set()
        if command.refusal:
            command.log.detach(reader_name)
        return reader

    def _forget_oldest(self) -> None:
        spare = len(self._commands) - len(self._alive) - FINISHED_COMMANDS
        if spare <= 0 and self._weight <= _FINISHED_WEIGHT:
            return
        for command in list(self._commands.values()):
            if command.id not in self._alive and command.log.discard():
                del self._commands[command.id]
                self._weight -= command.weight
                spare -= 1
            if spare <= 0 and self._weight <= _FINISHED_WEIGHT:
                return

    def find(self, process_id: str, patience: float = 0) -> Command:
        """`patience` covers a start that another connection is about to ask for."""
        with self._changed:
            self._changed.wait_for(lambda: process_id in self._commands, patience)
            self._changed.wait_for(lambda: process_id not in self._starting, 30)
            if process_id not in self._commands:
                raise Refusal("unknown_process", "the process was not found")
            return self._commands[process_id]

    def renew_holds(self) -> None:
        """Around a save and a restore, the host cannot do that, for however long they take."""
        for command, _ in self.alive():
            command.log.renew_holds()

    def select(self, pid: int | None, tag: str | None) -> Command:
        """The latest with that pid or tag. One that runs comes before one that has ended."""
        with self._changed:
            started = [each for each in reversed(self._commands.values()) if not each.refusal]
        found = [each for each in started if each.pid == pid or (tag and each.shown["tag"] == tag)]
        if not found:
            raise Refusal("unknown_process", "the process was not found")
        return min(found, key=lambda each: each.exit is not None)

    def alive(self) -> "list[tuple[Command, Group]]":
        """Commands of which any process is left, the ones that have exited included."""
        with self._changed:
            return [(command, group) for command in self._alive.values() if (group := command.group)]

    def enforce_process_limit(self) -> None:
        """The kernel only makes forks fail; ending the greediest command leaves room for the next."""
        if self._groups.task_count() < self._max_processes:
            return
        with self._enforcing:
            if (total := self._groups.task_count()) < self._max_processes or not (alive := self.alive()):
                return
            counts = [group.task_count() for _, group in alive]
            culprit = alive[counts.index(max(counts))][0]
            if max(counts) <= total // 8:
                # Many small commands, of which none is to blame; or one that does not wait for its children.
                parent = (
                    groups.parent_of_zombies([group for _, group in alive])
                    if total > 2 * sum(counts)
                    else None
                )
                if parent is None:
                    return
                culprit = next(command for command, group in alive if group is parent)
            culprit.kill("process_limit")
            deadline = time.monotonic() + _REAP_SECONDS  # or its zombies would count against the next command
            while self._groups.task_count() >= total // 2 and time.monotonic() < deadline:
                time.sleep(0.005)

    def free_memory(self, excess: int) -> None:
        """End the largest commands until `excess` bytes are covered."""
        alive = self.alive()
        if len(alive) == 1:
            alive[0][0].give_up_memory()
            return
        sizes = [(group.resident_bytes(), command) for command, group in alive]
        for size, command in sorted(sizes, key=lambda pair: -pair[0]):
            if size:
                command.give_up_memory()
            if (excess := excess - size) <= 0:
                return

    def idle_seconds(self) -> tuple[float, float]:
        """For how long no command has run, and for how long nothing that one started has been left."""
        with self._changed:
            now = time.time()
            started = [each for each in self._commands.values() if not (each.refusal or each.of_app)]
            ends = [command.exit["ended_at"] if command.exit else now for command in started]
            last = max(ends, default=0.0)
            busy = any(not command.of_app for command, _ in self.alive())
            return now - last, 0.0 if busy else now - max(last, self._last_process)

    def end_all(self, grace: float) -> None:
        """As at a shutdown: every process is asked first."""
        self.apps.clear()
        deadline = time.monotonic() + grace
        for command, group in self.alive() if grace else ():
            for pid in group.pids():
                # An interactive shell ignores SIGTERM.
                for number in (signal.SIGTERM, *[signal.SIGHUP] * command.on_terminal, signal.SIGCONT):
                    try:
                        os.kill(pid, number)
                    except ProcessLookupError:
                        break
        while time.monotonic() < deadline and any(group.pids() for _, group in self.alive()):
            time.sleep(0.02)
        for command, _ in self.alive():
            command.kill()

    def _plan_patrol(self) -> float | None:
        """Seconds until the next, or None while no command is alive."""
        with self._changed:
            self._alarm.clear()
            gone = [command for command in self._alive.values() if not command.group]
            if any(not command.of_app for command in gone):
                self._last_process = time.time()
            # They are forgotten in the order of their ends.
            for command in sorted(gone, key=lambda command: (command.exit or {}).get("ended_at", 0)):
                del self._alive[command.id]
                self._commands[command.id] = self._commands.pop(command.id)
            times = [command.deadline for command in self._alive.values()]
            now = time.monotonic()
            self._next_patrol = min([now + _PATROL_SECONDS, *filter(None, times)]) if times else None
            return self._next_patrol and self._next_patrol - now

    def _patrol(self) -> None:
        for command, _ in self.alive():
            if (deadline := command.deadline) and deadline <= time.monotonic():
                _thread.start_new_thread(command.kill, (TIMEOUT,))
                command.deadline = None
            command.release()
        self.enforce_process_limit()

    def patrol_forever(self) -> None:
        """Timeouts and the process limit."""
        while True:
            try:
                if not self._alarm.wait(self._plan_patrol()):
                    self._patrol()
            except (OSError, RuntimeError):
                time.sleep(0.05)  # out of descriptors or threads, for now
