"""`minirnn.cuda`: asking about the GPU."""

from minirnn.kernels.devices import CPU, gpu, gpu_name, move


def is_available() -> bool:
    """Whether CuPy is installed and finds a GPU."""
    return gpu_name() is not None


def synchronize() -> None:
    """Waits until the GPU has done all that it was given, and raises if that included a bad id."""
    gpu().cupy.cuda.runtime.deviceSynchronize()
    move(gpu().cupy.zeros(1), CPU)
