"""The interpreter's routes, on the guest's loopback. The host decides who reaches them."""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import Application, Finish, RequestHandler

from spacebox.interpreter import languages, lines
from spacebox.interpreter.contexts import Context, Died
from spacebox.interpreter.lines import Json

_CWD = "/home/user"
_KEEPALIVE_SECONDS = 5
_MOST_CONTEXTS = 64  # Limit on commands and ports: The interpreter's contexts

_contexts: dict[str, Context] = {}
_defaults: dict[str, Context] = {}


def _default(language: str) -> Context:
    if language not in _defaults or _defaults[language].id not in _contexts:
        _defaults[language] = Context(language, _CWD)
        _contexts[_defaults[language].id] = _defaults[language]
    return _defaults[language]


class _Handler(RequestHandler):
    def refusal(self, status: int, message: str) -> Exception:
        self.set_status(status)
        if self.request.headers.get("Accept") == "application/problem+json":
            code = {404: "not_found", 429: "rate_limited", 500: "internal"}.get(status, "invalid_request")
            message = json.dumps({"code": code, "message": message, "retryable": False, "details": []})
        self.set_header(
            "Content-Type", "application/json" if message[0] == "{" else "text/plain; charset=utf-8"
        )
        finish: Exception = Finish(message)
        return finish

    def fields(self, **kinds: type) -> Json:
        with suppress(ValueError, AttributeError):
            body = json.loads(self.request.body or "{}")
            found = {name: body.get(name) for name in kinds}
            if all(value is None or isinstance(value, kinds[name]) for name, value in found.items()):
                return found
        raise self.refusal(400, f"the body must be a JSON object with {', '.join(kinds)}")

    def language(self, text: str | None) -> str:
        try:
            return languages.name_of(text)
        except LookupError as error:
            raise self.refusal(400, str(error)) from None

    def context(self, name: str) -> Context:
        if name not in _contexts:
            raise self.refusal(404, f"the context {name!r:.80} was not found")
        return _contexts[name]

    def answer(self, content: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(content))


class _Health(_Handler):
    def get(self) -> None:
        self.answer("OK")


class _Execute(_Handler):
    _left = False
    _said = 0.0

    def on_connection_close(self) -> None:
        self._left = True

    async def _tell(self, line: Json) -> None:
        self._said = time.monotonic()
        if not self._left:
            self.write(lines.encode(line))
            with suppress(StreamClosedError):
                await self.flush()

    async def post(self) -> None:
        asked = self.fields(code=str, context_id=str, language=str, env_vars=dict)
        env = asked["env_vars"] or {}
        if asked["code"] is None or (asked["context_id"] and asked["language"]):
            raise self.refusal(400, "an execution takes code, and either a context_id or a language")
        if not all(isinstance(value, str) and "\0" not in name + value for name, value in env.items()):
            raise self.refusal(400, "env_vars takes texts with no NUL")
        name = asked["context_id"]
        context = self.context(name) if name else _default(self.language(asked["language"]))
        if unfit := [each for each in env if not languages.can_set(context.language, each)]:
            raise self.refusal(400, f"env_vars: {unfit[0]!r:.80} is no variable name in {context.language}")
        self.set_header("Content-Type", "application/x-ndjson")
        self._said = time.monotonic()
        running = asyncio.create_task(context.execute(asked["code"], env, self._tell, lambda: self._left))
        while not (await asyncio.wait([running], timeout=1))[0]:
            if time.monotonic() - self._said > _KEEPALIVE_SECONDS:
                await self._tell({"type": "keepalive"})
        running.result()
        await self._tell({"type": "end_of_execution"})


class _Contexts(_Handler):
    def get(self) -> None:
        self.answer([each.show() for each in _contexts.values()])

    async def post(self) -> None:
        asked = self.fields(language=str, cwd=str)
        context = Context(self.language(asked["language"]), os.path.join(_CWD, asked["cwd"] or _CWD))
        if "\0" in context.cwd or not os.path.isdir(context.cwd):
            raise self.refusal(400, f"{context.cwd!r:.200} is not a directory")
        if len(_contexts) >= _MOST_CONTEXTS:
            raise self.refusal(429, f"a sandbox has at most {_MOST_CONTEXTS} contexts")
        try:
            await context.warm_up()
        except Died as cause:
            await context.stop()
            raise self.refusal(500, str(cause)) from None
        _contexts[context.id] = context
        self.answer(context.show())


class _OneContext(_Handler):
    async def delete(self, name: str) -> None:
        await _contexts.pop(self.context(name).id).stop(for_good=True)
        self.answer(None)


class _Restart(_Handler):
    async def post(self, name: str) -> None:
        await self.context(name).stop()
        self.answer(None)


async def _serve(port: int) -> None:
    """It listens once Python's kernel is warm, which is when a base snapshot is taken."""
    await _default("python").warm_up()
    _default("javascript")
    routes = {
        "/health": _Health,
        "/execute": _Execute,
        "/contexts": _Contexts,
        "/contexts/([^/]+)": _OneContext,
        "/contexts/([^/]+)/restart": _Restart,
    }
    Application(list(routes.items()), log_function=bool).listen(port, "127.0.0.1")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
