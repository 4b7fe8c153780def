"""A backend that misbehaves as the model's name says."""

import asyncio
import contextlib

from aiohttp import web

from tests.support.backend import Backend, Stream, forever
from tests.support.model import Model
from tests.support.wire import completion
from tools.soak.behaviours import BEHAVIOURS, HANG, SECOND_CALL


class _Pause:
    def __init__(self, seconds):
        self._seconds = seconds

    async def wait(self):
        await asyncio.sleep(self._seconds)


class Misbehaving(Backend):
    def __init__(self, pace):
        super().__init__()
        self.script, self.probe_script = self._reply, Model()
        self._pace, self._pause = pace, _Pause(pace)
        self._awaited = {}

    def task_serving(self, prompt):
        """A future for the task that answers this prompt. That task ends when thinkgate hangs up."""
        self._awaited[prompt] = future = asyncio.get_running_loop().create_future()
        return future

    def _reply(self, body):
        for kept in (self.seen, self.requests, self.probes):
            kept.clear()
        name, messages = body["model"], body["messages"]
        if future := self._awaited.pop(messages[0]["content"], None):
            future.set_result(asyncio.current_task())
        if len(messages) > 1:
            return self._paced(SECOND_CALL) if self._pace else Stream([b"".join(SECOND_CALL)])
        behaviour = BEHAVIOURS[name]
        if isinstance(behaviour.reply, int):
            return web.json_response({"error": {"message": name}}, status=behaviour.reply)
        if name == "fine" and not body.get("stream"):
            return completion({"content": behaviour.answer})
        if name == "paced":
            return self._paced(behaviour.reply)
        return Stream([forever() if step is HANG else step for step in behaviour.reply])

    def _paced(self, frames):
        return Stream([step for frame in frames for step in (self._pause, frame)])


@contextlib.asynccontextmanager
async def serving(pace=0):
    """`pace` is the time between the frames of a paced reply, and of the second call after a cut."""
    backend = Misbehaving(pace)
    runner = web.AppRunner(backend.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    backend.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield backend
    finally:
        await runner.cleanup()
