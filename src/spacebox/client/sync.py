"""The SDK, blocking. Each method has the arguments and the meaning of its asynchronous namesake."""

import functools
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from spacebox.client import discovery, options
from spacebox.client.discovery import Where
from spacebox.client.files import AsyncFiles, AsyncWatch
from spacebox.client.link import Json
from spacebox.client.options import Options
from spacebox.client.ports import AsyncPorts, AsyncTunnel
from spacebox.client.process import AsyncProcess
from spacebox.client.sandbox import AsyncSandbox, find_all
from spacebox.client.transports import complete, iterate
from spacebox.client.values import FileEvent, Output, Snapshot
from spacebox.client.volumes import AsyncVolume, Runtime

A = TypeVar("A")
C = TypeVar("C", bound=AsyncWatch | AsyncTunnel)
T = TypeVar("T")
U = TypeVar("U")
P = ParamSpec("P")


class _Front(Generic[A]):
    def __init__(self, behind: A) -> None:
        self._behind = behind


def _giving(
    wrap: Callable[[T], U], method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]]
) -> Callable[Concatenate[_Front[A], P], U]:
    def call(self: _Front[A], /, *arguments: P.args, **keywords: P.kwargs) -> U:
        return wrap(complete(method(self._behind, *arguments, **keywords)))

    functools.update_wrapper(call, method)
    return call


def _blocking(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Front[A], P], T]:
    return _giving(lambda result: result, method)


class Process(_Front[AsyncProcess]):
    """Iterate over it for its output, or `wait` for its result. One thread may write while another reads."""

    begin = _blocking(AsyncProcess.begin)
    wait = _blocking(AsyncProcess.wait)
    write = _blocking(AsyncProcess.write)
    close_stdin = _blocking(AsyncProcess.close_stdin)
    resize = _blocking(AsyncProcess.resize)
    signal = _blocking(AsyncProcess.signal)
    kill = _blocking(AsyncProcess.kill)
    detach = _blocking(AsyncProcess.detach)

    @property
    def id(self) -> str:
        return self._behind.id

    @property
    def lost_output(self) -> bool:
        return self._behind.lost_output

    def __iter__(self) -> Generator[Output, None, None]:
        return iterate(aiter(self._behind))


class _Closing(_Front[C]):
    def close(self) -> None:
        complete(self._behind.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Watch(_Closing[AsyncWatch]):
    def __iter__(self) -> Generator[FileEvent, None, None]:
        return iterate(aiter(self._behind))


class Tunnel(_Closing[AsyncTunnel]):
    send = _blocking(AsyncTunnel.send)
    send_end = _blocking(AsyncTunnel.send_end)
    receive = _blocking(AsyncTunnel.receive)


class Files(_Front[AsyncFiles]):
    stat = _blocking(AsyncFiles.stat)
    exists = _blocking(AsyncFiles.exists)
    list = _blocking(AsyncFiles.list)
    mkdir = _blocking(AsyncFiles.mkdir)
    remove = _blocking(AsyncFiles.remove)
    rename = _blocking(AsyncFiles.rename)
    write = _blocking(AsyncFiles.write)
    read = _blocking(AsyncFiles.read)
    read_text = _blocking(AsyncFiles.read_text)
    upload = _blocking(AsyncFiles.upload)
    download = _blocking(AsyncFiles.download)
    watch = _giving(Watch, AsyncFiles.watch)


class Ports(_Front[AsyncPorts]):
    link = _blocking(AsyncPorts.link)
    open = _blocking(AsyncPorts.open)
    close = _blocking(AsyncPorts.close)
    connect = _giving(Tunnel, AsyncPorts.connect)


class Sandbox(_Front[AsyncSandbox]):
    """A `with` block deletes one that came from `create` or `fork`, and leaves any other."""

    def __init__(self, behind: AsyncSandbox) -> None:
        super().__init__(behind)
        self.id = behind.id
        self.files = Files(behind.files)
        self.ports = Ports(behind.ports)

    def __repr__(self) -> str:
        return repr(self._behind)

    @classmethod
    def create(cls, template: Snapshot | str | None = None, **given: Unpack[Options]) -> Self:
        """From a template or a snapshot. It returns once the sandbox runs."""
        request = options.create_request(template.id if isinstance(template, Snapshot) else template, given)
        return cls(complete(AsyncSandbox.requested(discovery.blocking_link(given), request)))

    @classmethod
    def connect(cls, sandbox: str, **where: Unpack[Where]) -> Self:
        """By its name or id. A scoped token takes the whole id."""
        return cls(complete(AsyncSandbox.named(discovery.blocking_link(where), sandbox)))

    @classmethod
    def find(
        cls, states: Sequence[str] = (), metadata: Mapping[str, str] | None = None, **where: Unpack[Where]
    ) -> list[Self]:
        link = discovery.blocking_link(where)
        return [cls(AsyncSandbox(link, each["id"])) for each in complete(find_all(link, states, metadata))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        complete(self._behind.__aexit__())

    def prepare(self, request: Json) -> Process:
        return Process(self._behind.prepare(request))

    def fork(self, count: int = 1, *, partial: bool = False) -> list[Self]:
        """Copies with its memory, processes and disk. All start or none is left; or with `partial`, some."""
        return list(map(type(self), complete(self._behind.fork(count, partial=partial))))

    info = _blocking(AsyncSandbox.info)
    state = _blocking(AsyncSandbox.state)
    stats = _blocking(AsyncSandbox.stats)
    update = _blocking(AsyncSandbox.update)
    set_timeout = _blocking(AsyncSandbox.set_timeout)
    token = _blocking(AsyncSandbox.token)
    run = _blocking(AsyncSandbox.run)
    run_code = _blocking(AsyncSandbox.run_code)
    create_context = _blocking(AsyncSandbox.create_context)
    contexts = _blocking(AsyncSandbox.contexts)
    restart_context = _blocking(AsyncSandbox.restart_context)
    delete_context = _blocking(AsyncSandbox.delete_context)
    last_process = _blocking(AsyncSandbox.last_process)
    processes = _blocking(AsyncSandbox.processes)
    diff = _blocking(AsyncSandbox.diff)
    act = _blocking(AsyncSandbox.act)
    pause = _blocking(AsyncSandbox.pause)
    suspend = _blocking(AsyncSandbox.suspend)
    wake = _blocking(AsyncSandbox.wake)
    stop = _blocking(AsyncSandbox.stop)
    kill = _blocking(AsyncSandbox.kill)
    start = _blocking(AsyncSandbox.start)
    delete = _blocking(AsyncSandbox.delete)
    checkpoint = _blocking(AsyncSandbox.checkpoint)
    snapshots = _blocking(AsyncSandbox.snapshots)
    delete_snapshot = _blocking(AsyncSandbox.delete_snapshot)
    rollback = _blocking(AsyncSandbox.rollback)
    spawn = _giving(Process, AsyncSandbox.spawn)
    terminal = _giving(Process, AsyncSandbox.terminal)
    process = _giving(Process, AsyncSandbox.process)


class Volume(_Front[AsyncVolume]):
    """Its attributes are those of the moment at which it was read."""

    def __init__(self, behind: AsyncVolume) -> None:
        super().__init__(behind)
        self.id, self.name, self.size_mib = behind.id, behind.name, behind.size_mib
        self.runtime, self.writer, self.readers = behind.runtime, behind.writer, behind.readers

    @classmethod
    def create(
        cls, name: str, size_mib: int = 1024, runtime: Runtime | None = None, **where: Unpack[Where]
    ) -> Self:
        return cls(complete(AsyncVolume.made(discovery.blocking_link(where), name, size_mib, runtime)))

    @classmethod
    def get(cls, name: str, **where: Unpack[Where]) -> Self:
        return cls(complete(AsyncVolume.named(discovery.blocking_link(where), name)))

    @classmethod
    def find(cls, **where: Unpack[Where]) -> list[Self]:
        return list(map(cls, complete(AsyncVolume.listed(discovery.blocking_link(where)))))

    delete = _blocking(AsyncVolume.delete)
