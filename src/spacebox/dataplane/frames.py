"""The JSON frames of a session, and the event ids that resume one."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from spacebox.model import events
from spacebox.model.errors import SpaceError, invalid

Frame = dict[str, Any]

# An id is `epoch * 2**36 + 2 * seq`, plus 1 on a resync. Ids must rise past whatever a client sent, so one
# that cannot be placed moves the stream on to the next epoch.
_EPOCH = 2**36
_LAST_EPOCH = 2**53 // _EPOCH - 1


def last_event_id(text: str | None) -> int | None:
    if text is not None and not (re.fullmatch(r"[0-9]{1,19}", text) and int(text) < 2**63):
        raise invalid("Last-Event-ID must be a whole number from 0 to 2^63-1")
    return None if text is None else int(text)


def error_frame(code: str, error: SpaceError) -> Frame:
    frame: Frame = {"type": "error", "code": code, "message": error.message, "retryable": error.retryable}
    return frame | ({"details": pairs(error)} if error.details else {})


def pairs(error: SpaceError) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in error.details.items()]


def spelled(field: str, path: bytes) -> dict[str, str]:
    """JSON cannot hold a name that is not UTF-8, so that one comes in base64 too."""
    try:
        return {field: path.decode()}
    except UnicodeDecodeError:
        return {field: path.decode(errors="replace"), f"{field}_base64": base64.b64encode(path).decode()}


class Framer:
    """Numbers one connection's frames."""

    def __init__(self, last_id: int | None) -> None:
        self._epoch, place = (1, 0) if last_id is None else divmod(last_id, _EPOCH)
        self.after = place // 2 if 1 <= self._epoch <= _LAST_EPOCH else None
        """The last chunk that the client has, or None if its id is none of ours."""
        self.resumed = last_id is not None
        self._file_events = 0

    def _id(self, seq: int, resync: bool) -> int:
        return self._epoch * _EPOCH + 2 * seq + resync

    def frames(self, event: events.Event) -> Iterator[tuple[Frame, int | None]]:
        match event:
            case events.Output(stderr, seq, data):
                kind, text = "stderr" if stderr else "stdout", base64.b64encode(data).decode()
                yield {"type": kind, "seq": seq, "data_base64": text}, self._id(seq, False)
            case events.Attached(session_id, generation, node_id):
                route = {"route_generation": generation, "current_node_id": node_id}
                yield {"type": "attached", "session_id": session_id, **route}, None
            case events.Started(process_id, pid):
                yield {"type": "process_started", "process_id": process_id, "pid": pid}, None
            case events.Gap(seq, misplaced):
                if misplaced:
                    self._epoch = self._epoch + 1 if self._epoch < _LAST_EPOCH else 1
                reason = "cursor_replay_unavailable" if misplaced else "cursor_out_of_window"
                yield {"type": "resync_required", "reason": reason}, self._id(seq, True)
            case events.Exited(process_id, exit, truncated):
                frame: Frame = {"type": "process_exited", "process_id": process_id, "exit_code": exit.code}
                frame |= {"status": exit.status, "output_truncated": truncated}
                yield frame | ({"cause": exit.cause} if exit.cause else {}), None
                yield {"type": "closed", "reason": "backend_closed"}, None
            case events.FileChanged(path, change):
                self._file_events += 1
                frame = {
                    "type": "file_event",
                    "seq": self._file_events,
                    **spelled("path", path),
                    "kind": change,
                }
                yield frame, self._id(self._file_events, False)
            case events.Unwatched():
                self._file_events += 1
                yield (
                    {"type": "resync_required", "reason": "file_watch_restarted"},
                    self._id(self._file_events, True),
                )
            case events.Closed(reason):
                yield {"type": "closed", "reason": reason}, None
            case events.Reconnecting(reason, generation):
                yield {"type": "backend_reconnecting", "reason": reason, "route_generation": generation}, None
            case events.Reconnected(generation, node_id):
                route = {"route_generation": generation, "current_node_id": node_id}
                yield {"type": "backend_reconnected", **route}, None
