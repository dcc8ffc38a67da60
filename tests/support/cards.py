"""Stand-ins for an NVIDIA card: one in Python, and a C library that the real pynvml loads."""

import subprocess
from dataclasses import replace

from podbake.runtime.gpu import Card

GB = 10**9
CARD = Card(0, "GPU-0", "Test card", 24 * GB, 24 * GB, "580.1", (13, 0), (8, 6), temperature_c=50)


class SimulatedCard:
    """Call it for a reading. `used` holds each user's bytes."""

    def __init__(self):
        self.used = {}
        self.temperature_c = 50
        self.readings = 0

    def __call__(self):
        self.readings += 1
        free = CARD.total - sum(self.used.values())
        assert free >= 0, f"out of memory: {self.used}"
        return replace(CARD, free=free, temperature_c=self.temperature_c)


# Two cards, with the signatures of nvml.h. The second does not support its sensors.
_NVML = r"""
#include <stdio.h>
#include <stdlib.h>
enum { OK = 0, NOT_SUPPORTED = 3 };
#define SENSOR(out, value) if (card == 2) return NOT_SUPPORTED; *out = value; return OK;
int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return OK; }
int nvmlDeviceGetName(long card, char *name, unsigned size)
  { snprintf(name, size, "Test A%ld0", card); return OK; }
int nvmlDeviceGetUUID(long card, char *uuid, unsigned size)
  { snprintf(uuid, size, "GPU-%ldabc", card); return OK; }
int nvmlDeviceGetMemoryInfo(long card, unsigned long long *memory)
  { memory[0] = 24e9 * card; memory[1] = 20e9; memory[2] = memory[0] - memory[1]; return OK; }
int nvmlSystemGetDriverVersion(char *version, unsigned size)
  { snprintf(version, size, "550.54"); return OK; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 12040; return OK; }
int nvmlDeviceGetCudaComputeCapability(long card, int *major, int *minor)
  { *major = 8; *minor = 6; return OK; }
int nvmlDeviceGetTemperature(long card, int sensor, unsigned *degrees) { SENSOR(degrees, 61) }
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) { SENSOR(rates, 37) }
int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) { SENSOR(milliwatts, 120500) }
int nvmlDeviceGetPersistenceMode(long card, int *mode) { SENSOR(mode, 1) }
"""


def nvml_environment(folder):
    """The variables under which a process finds those two cards."""
    compile_ = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(compile_, input=_NVML, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0,1"}
