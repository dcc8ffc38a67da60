"""Granite-Docling's real weights, and the transformers that the `vllm` profile locks."""

import shlex

from podbake.core.errors import PodbakeError
from podbake.resolver.loader import BUILT_IN
from podbake.resolver.lock import read_lock
from podbake.runtime.settings import Settings
from podbake.runtime.weights import pull_weights
from tests.support import CASES, KEPT, ROOT
from tests.support.overlay import overlay

INVOICE = CASES / "scans" / "invoice_table.pdf"
INVOICE_CELLS = [
    ["Item", "Depot", "Count", "Price"],
    ["Rope", "Gullhaven", "4", "12.50"],
    ["Lamp", "Northwick", "7", "8.00"],
    ["Oar", "Eastmere", "1", "31.20"],
    ["Bell", "Gullhaven", "9", "5.75"],
]


def vllm_pins():
    pins = read_lock(BUILT_IN / "vllm" / "vllm.lock").pins
    return {name: f"{name}=={pin.version}" for name, pin in pins.items()}


def granite_models():
    """A data folder's models/, filled by a real pull."""
    settings = Settings(data=KEPT / "granite-data")
    try:
        pull_weights("granite", settings)
    except PodbakeError:  # a mirror may keep only the head of each model
        pull_weights("granite", settings, "main")
    return settings.data / "models"


def generate_command(surya_venv, replies):
    """A value for the setting vllm.command. Its torch is the surya venv's, for the CPU."""
    pins = vllm_pins()
    packages = [pins[name] for name in ("transformers", "tokenizers", "huggingface-hub")]
    python = overlay("locked-transformers", surya_venv, packages) / "venv/bin/python"
    variables = (f"PYTHONPATH={ROOT}", "HF_HUB_OFFLINE=1", "OMP_NUM_THREADS=1")
    server = ("-m", "tests.support.generate_server", "--replies", str(replies))
    return shlex.join(["env", *variables, str(python), *server])
