"""Finds the GPU without starting CUDA in the launcher, whose forks could then not use it."""

import os
import signal
from collections.abc import Callable

_PROBE_SECONDS = 60


def gpu_for(slot: int, gpus: int, visible: str | None) -> str:
    return visible.split(",")[slot % gpus].strip() if visible else str(slot % gpus)


def _holds_in_a_fork(check: Callable[[], bool]) -> bool:
    pid = os.fork()
    if pid == 0:
        signal.alarm(_PROBE_SECONDS)
        try:
            os._exit(not check())
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def choose_device(wanted: str | None, slot: int) -> str:
    """Leaves one GPU visible, or none. Call it before anything of the compiler is imported."""
    import torch

    # Importing Inductor calls `is_available`, which by default asks the driver.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    gpus = torch.cuda.device_count() if wanted != "cpu" else 0
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_for(slot, gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    # NVML also lists a GPU whose driver is too old for this torch.
    # The private name is here because importing `torch_internals` imports the compiler, which must come later.
    if gpus and _holds_in_a_fork(lambda: torch._C._cuda_getDeviceCount() > 0):
        return "cuda"
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return "cpu"


def forks_work_on(device: str) -> bool:
    """They do not once a preload has started CUDA, or has run a backward pass."""
    import torch

    def can_run_backward() -> bool:
        try:
            torch.zeros((), device=device, requires_grad=True).backward()
        except RuntimeError as error:
            # A planted fault may break every backward pass, fork or not.
            return device == "cpu" and "fork" not in str(error).lower()
        return True

    return _holds_in_a_fork(can_run_backward)


def start(device: str) -> None:
    """So that what CUDA itself takes is not counted as the process's growth."""
    import torch

    if device == "cuda":
        torch.ones(2, 2, device=device).mm(torch.ones(2, 2, device=device)).tolist()


def still_works(device: str) -> bool:
    """After an illegal access or a device-side assertion, every CUDA call in the process fails."""
    import torch

    try:
        return torch.tensor(1, device=device).item() == 1
    except RuntimeError:
        return False
