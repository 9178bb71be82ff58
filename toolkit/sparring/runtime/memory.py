"""The allocator's settings, for a process that is Sparring's own. Importing the library never changes them."""

import ctypes
import platform

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
LARGEST_REUSED_BLOCK = 32 * 2**20  # The most that glibc allows.
FREED_BYTES_KEPT = 2**30

_is_own_process = False


def own_process() -> None:
    """A command says so: no program of the user's shares this process."""
    global _is_own_process
    _is_own_process = True


def keep_freed_memory() -> None:
    """By default glibc returns each step's activations to the system, and the next step faults them in again.

    This waits for training to begin, as it would raise the peak while large files are read.
    """
    if libc := _own_glibc():
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BLOCK)
        libc.mallopt(M_TRIM_THRESHOLD, FREED_BYTES_KEPT)


def release_freed_memory() -> None:
    """After a batch of a long attack. Its few lasting tensors lie between the freed ones, so the heap would grow."""
    if libc := _own_glibc():
        libc.malloc_trim(0)


def _own_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if _is_own_process and platform.libc_ver()[0] == "glibc" else None
