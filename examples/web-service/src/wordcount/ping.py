"""The healthcheck: it fails unless the service answers."""

import os
from urllib.request import urlopen

if __name__ == "__main__":
    urlopen(f"http://127.0.0.1:{os.environ['UVICORN_PORT']}/health", timeout=10).close()
