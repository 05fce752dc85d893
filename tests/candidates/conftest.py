import pytest

from runner.features.demo.loopback import LoopbackServer, Reply


class Receiver(LoopbackServer):
    def answer(self, request):
        return Reply(200)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/hook"

    @property
    def posts(self):
        return [request.json() for request in self.requests]


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
