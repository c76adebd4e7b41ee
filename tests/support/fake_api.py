"""The fake API server with a record of its requests, and with faults that a test can queue."""

import contextlib
import inspect

from aiohttp import web

from npu_observe.demo.fake_apiserver import FakeApiServer, refusal


class Server(FakeApiServer):
    def __init__(self, kubeconfig):
        super().__init__([self._intercept])
        self.kubeconfig = kubeconfig
        self.requests = []
        self.intercept = lambda request: None  # may answer in the server's place

    @web.middleware
    async def _intercept(self, request, handler):
        self.requests.append(request)
        answer = self.intercept(request)
        if inspect.isawaitable(answer):
            answer = await answer
        return await handler(request) if answer is None else answer

    def refuse(self, status, retry_after=None, times=1, when=lambda request: True):
        left = iter(range(times))

        def intercept(request):
            if not when(request) or next(left, None) is None:
                return None
            response = refusal(status, "refused")
            response.headers.update({} if retry_after is None else {"Retry-After": str(retry_after)})
            return response

        self.intercept = intercept

    def lists(self):
        return [each for each in self.requests if each.method == "GET" and "watch" not in each.query]

    def watches(self):
        return [each for each in self.requests if "watch" in each.query]


@contextlib.asynccontextmanager
async def serving(directory):
    server = Server(directory / "kubeconfig")
    await server.start(server.kubeconfig)
    try:
        yield server
    finally:
        await server.stop()
