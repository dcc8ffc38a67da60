"""Model servers: a vLLM that the pod starts and stops, or an external one."""

from podbake.runtime.openai import Endpoint
from podbake.runtime.serving.managed import ServerDied
from podbake.runtime.serving.servers import ModelServers
from podbake.runtime.serving.specs import ModelSpec

__all__ = ["Endpoint", "ModelServers", "ModelSpec", "ServerDied"]
