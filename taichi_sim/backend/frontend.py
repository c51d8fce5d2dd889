"""What needs Taichi's internals outside kernels: its program, its settings and its arrays."""

import gc
import linecache
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import taichi as ti
from taichi.lang import impl, kernel_impl, misc
from taichi.lang.enums import Layout
from taichi.types.ndarray_type import NdarrayType


def _is_in_a_class(level_of_class_stackframe: int) -> bool:
    """Does what Taichi's `_inside_class` does for each `ti.func`. That searches all loaded modules
    for the frame's, which would make up most of the time that our kernels take to import."""
    frame: Any = sys._getframe()
    for _ in range(level_of_class_stackframe):
        frame = frame.f_back or frame
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals).strip()
    return any(each.match(line) for each in kernel_impl._KERNEL_CLASS_STACKFRAME_STMT_RES)


kernel_impl._inside_class = _is_in_a_class


def program() -> Any:
    """Returns a handle of the running Taichi program, or None. Every `ti.init` makes a new one.

    It is not the C++ object itself, whose late destruction would free its successor's memory.
    """
    return impl.get_runtime() if impl.get_runtime().prog else None


class _DeviceArray:
    """An ndarray that is quick to create and is freed safely.

    Taichi's constructors format a traceback, which takes longer than a launch. Taichi also never
    frees an array of vectors, and frees a scalar one in whichever program is running by then.
    """

    arr: Any = None

    def __init__(self, scalar: Any, count: int, width: int) -> None:
        ti.Ndarray.__init__(self)
        self._program = impl.get_runtime()
        _free_dropped()
        self.n, self.dtype, self.shape = width, scalar, (count,)
        self.element_type = ti.types.vector(width, scalar).tensor_type if width > 1 else scalar
        layout = Layout.AOS if width > 1 else Layout.NULL
        self.arr = self._program.prog.create_ndarray(self.element_type, self.shape, layout, True)

    def __del__(self) -> None:
        prog = self._program.prog
        if prog and self.arr and prog.config().arch == ti.cuda:
            prog.delete_ndarray(self.arr)
        elif prog and self.arr:
            _DROPPED.append((self._program, self.arr, self.n * self.shape[0]))


_DROPPED: list[tuple[Any, Any, int]] = []
"""The program, the memory and the count of numbers of each array that waits to be freed."""
MAX_DROPPED, MAX_DROPPED_NUMBERS = 256, 2**22


def _free_dropped() -> None:
    """Vulkan and Metal ignore a request to free an array that was launched since the last wait."""
    if len(_DROPPED) > MAX_DROPPED or sum(size for *_, size in _DROPPED) > MAX_DROPPED_NUMBERS:
        dropped = [_DROPPED.pop() for _ in range(len(_DROPPED))]
        ti.sync()
        for owner, memory, _ in dropped:
            if owner.prog:
                owner.prog.delete_ndarray(memory)


class _Scalars(_DeviceArray, ti.ScalarNdarray): ...


class _Vectors(_DeviceArray, ti.VectorNdarray): ...


def device_array(scalar: Any, count: int, width: int) -> Any:
    """Returns a zeroed Taichi ndarray of `count` scalars, or of `count` vectors of `width`."""
    return (_Vectors if width > 1 else _Scalars)(scalar, count, width)


def device_address(array: Any) -> int:
    """Returns the CUDA device pointer of a `device_array`."""
    return impl.get_runtime().prog.get_ndarray_data_ptr_as_int(array.arr)


def holds_data() -> bool:
    """Whether the user has made a field or an array, which a restart of Taichi would destroy."""
    running = impl.get_runtime()
    if running.global_vars or running.prog.get_snode_tree_size():
        return True
    gc.collect()  # Taichi keeps no list of its arrays.
    kinds = {type(each) for each in gc.get_objects()} - {_Scalars, _Vectors}
    return any(issubclass(kind, ti.Ndarray) for kind in kinds)


def config() -> Any:
    return impl.current_cfg()


def runs_natively() -> bool:
    """Whether kernels bypass Taichi's runtime. Its checks and its profiler would need that."""
    own = config()
    is_watched = own.debug or own.check_out_of_bound or own.kernel_profiler
    return _can_generate_code() and own.arch == ti.x64 and not is_watched


@cache
def _can_generate_code() -> bool:
    """A bundle for a machine without a network may leave llvmlite out, as it is large."""
    return sys.platform == "linux" and find_spec("llvmlite") is not None


def default_real() -> Any:
    """Returns the type that `float` means in the kernel that is being traced."""
    return impl.get_runtime().default_fp


def open_tape() -> Any:
    """Returns the `ti.ad.Tape` that is recording, or None."""
    return impl.get_runtime().target_tape


def supports(arch: Any) -> bool:
    return misc.is_arch_supported(arch)


def show_packed(canvas: Any, pixels: np.ndarray) -> None:
    """Shows RGBA bytes that are already packed. GGUI's `set_image` would spend 10 ms on packing."""
    from taichi.ui.utils import get_field_info

    canvas.canvas.set_image(get_field_info(pixels))


def is_array_type(annotation: Any) -> bool:
    return isinstance(annotation, NdarrayType)
