"""Whether a GPU is being held below its speed."""

import subprocess

from kprof_pipeline.schema.results import Machine

_REASONS = {
    "sw_power_cap": "its power cap",
    "hw_slowdown": "a hardware slowdown",
    "sw_thermal_slowdown": "its temperature",
}


def parse(row: str) -> list[str]:
    """Warnings from one CSV row of nvidia-smi, which has "Active" or "Not Active" for each reason."""
    states = zip(_REASONS.values(), row.split(","), strict=False)
    return [f"the GPU was throttled by {reason}" for reason, state in states if state.strip() == "Active"]


def throttling(machine: Machine) -> list[str]:
    if machine.gpu_uuid is None:
        return []
    fields = ",".join(f"clocks_throttle_reasons.{name}" for name in _REASONS)
    command = ["nvidia-smi", f"--id=GPU-{machine.gpu_uuid}", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return parse(subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout)
    except (OSError, subprocess.SubprocessError):
        return ["whether the GPU was throttled is not known: nvidia-smi did not answer"]
