"""The SDK's public names, which `spacebox` itself hands out."""

from spacebox.client.code import CodeContext, CodeError, CodeResult, Execution
from spacebox.client.files import AsyncFiles, AsyncWatch
from spacebox.client.ports import AsyncPorts, AsyncTunnel
from spacebox.client.process import AsyncProcess
from spacebox.client.sandbox import AsyncSandbox
from spacebox.client.sync import Files, Ports, Process, Sandbox, Tunnel, Volume, Watch
from spacebox.client.values import (
    Change,
    CommandFailed,
    FileEvent,
    FileInfo,
    Mount,
    Output,
    ProcessInfo,
    Result,
    Snapshot,
)
from spacebox.client.volumes import AsyncVolume
from spacebox.model.errors import SpaceError

__all__ = [
    "AsyncFiles",
    "AsyncPorts",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncTunnel",
    "AsyncVolume",
    "AsyncWatch",
    "Change",
    "CodeContext",
    "CodeError",
    "CodeResult",
    "CommandFailed",
    "Execution",
    "FileEvent",
    "FileInfo",
    "Files",
    "Mount",
    "Output",
    "Ports",
    "Process",
    "ProcessInfo",
    "Result",
    "Sandbox",
    "Snapshot",
    "SpaceError",
    "Tunnel",
    "Volume",
    "Watch",
]
