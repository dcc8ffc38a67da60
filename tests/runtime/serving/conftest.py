from tests.support.hubs import anyio_backend, hub, no_process_left, offline_hub, settings

__all__ = ["anyio_backend", "hub", "no_process_left", "offline_hub", "settings"]
