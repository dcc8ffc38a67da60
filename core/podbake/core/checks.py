"""The checks, one record each. The profile format and the suite both read them here."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    rule: str  # a function under podbake.checks.rules, imported only if no pass is cached
    runs_code: Literal["never", "also", "only"] = "never"
    waivable: bool = False
    cached: bool = True  # False if it reads more than the image and the profile, such as locks
    prunable: bool = False  # leaving out the file of a finding settles it


ALL_CHECKS = (
    Check("pins", "pins.check", cached=False),
    Check("contents", "contents.check", waivable=True),
    Check("cpu-torch", "cpu_torch.check", runs_code="also"),
    Check("cuda-torch", "cuda_torch.check", runs_code="also"),
    Check("ownership", "ownership.check", waivable=True, prunable=True),
    Check("libraries", "libraries.check", waivable=True, prunable=True),
    Check("imports", "running.imports", runs_code="only"),
    Check("probes", "running.probes", runs_code="only"),
    Check("starts", "starts.check", runs_code="also", waivable=True),
    Check("no-weights", "leaks.weights", waivable=True, prunable=True),
    Check("no-secrets", "leaks.secrets", waivable=True, prunable=True),
    Check("no-configs", "leaks.configs", waivable=True, prunable=True),
    Check("size", "size.check"),
)
