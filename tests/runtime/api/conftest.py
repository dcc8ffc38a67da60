import threading
from contextlib import ExitStack

import pytest

from tests.support.model_server import DEEPSEEK, ModelServer
from tests.support.pod import eventually, pod_in_thread


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    """A pod that reads with tesseract."""
    settings = {"api_token": "secret", "tesseract.instances": 2}
    with pod_in_thread(tmp_path_factory.mktemp("data"), settings) as client:
        yield client


@pytest.fixture
def model():
    """A model server that reads "Testo." on every page, and answers while `open` is set."""
    with ModelServer(DEEPSEEK, reply=lambda body: "Testo.") as server:
        server.open = threading.Event()
        server.open.set()
        server.on_request = lambda: server.open.wait(300)
        yield server
        server.open.set()


@pytest.fixture
def model_pod(tmp_path, model):
    """model_pod(**settings): a pod that reads through that server, two pages at a time."""
    base = {"default_engine": "deepseek", "dpi": 72}
    base |= {"deepseek.server_url": model.url, "deepseek.lanes": 2}
    with ExitStack() as pods:

        def start(**settings):
            pod = pods.enter_context(pod_in_thread(tmp_path, base | settings))
            eventually(lambda: pod.answers("/readyz"))
            model.requests.clear()  # of the prediction that proved it ready
            return pod

        yield start
        model.open.set()
