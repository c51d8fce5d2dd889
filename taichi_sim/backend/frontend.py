"""Making and launching kernels, and all else that needs Taichi's internals outside them."""

import gc
import linecache
import warnings
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
from typing import Any

import numpy as np
import taichi as ti
from taichi.lang import impl, matrix, misc
from taichi.lang.ast.ast_transformer_utils import ASTTransformerContext
from taichi.lang.enums import Layout
from taichi.lang.util import to_numpy_type
from taichi.types.ndarray_type import NdarrayType

from taichi_sim.backend.overriding import overridden
from taichi_sim.backend.simd import keeping_vectors

_PACKED = "packed"
MAX_ARGUMENTS = 64
"""The most arguments that Taichi allows a kernel."""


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
        self.n, self.dtype, self.shape = width, scalar, (count,)
        self.element_type = ti.types.vector(width, scalar).tensor_type if width > 1 else scalar
        layout = Layout.AOS if width > 1 else Layout.NULL
        self.arr = self._program.prog.create_ndarray(self.element_type, self.shape, layout, True)

    def __del__(self) -> None:
        if self._program.prog and self.arr:
            self._program.prog.delete_ndarray(self.arr)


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


class Tuning(Enum):
    """How much Taichi optimises one of our kernels.

    Its passes take time quadratic in a kernel's size, and LLVM repeats most of them. Its autodiff
    does need them, so they are turned off only for our own kernels.
    """

    QUICK = auto()
    THOROUGH = auto()
    """The kernel runs up to a sixth faster, and takes two to five times as long to compile."""
    VECTORS = auto()
    """Like `QUICK`, but keeps vectors for SIMD instructions. For the CPU only: see `simd.py`."""


def make_kernel(
    name: str,
    arguments: Mapping[str, Any],
    bundle: Callable,
    body: Any,
    tuning: Tuning = Tuning.QUICK,
    real: Any = None,
) -> Callable:
    """Returns a kernel with the given annotated arguments that runs `body(bundle(**arguments))`.

    Taichi reads a kernel's signature from source text, so the text is generated. The kernel is
    called with a mapping that holds at least its arguments. `real`, if given, is its `float` type.
    """
    plain = {key: kind for key, kind in arguments.items() if not is_array_type(kind)}
    packed = plain if len(arguments) > MAX_ARGUMENTS else {}  # into one struct
    types = {key: kind for key, kind in arguments.items() if key not in packed}
    types |= {_PACKED: ti.types.struct(**packed)} if packed else {}
    parameters = ", ".join(f"{key}: types['{key}']" for key in types)
    keywords = ", ".join(f"{key}={f'{_PACKED}.' * (key in packed)}{key}" for key in arguments)
    source = f"def {name}({parameters}):\n    bundled = bundle({keywords})\n    body(bundled)\n"
    # Taichi reads the text again after a restart, so each signature needs a file of its own.
    file = f"<taichi_sim kernel {name} {zlib.crc32(source.encode())}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"types": types, "bundle": bundle, "body": body, "__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    return _Launcher(ti.kernel(scope[name]), types, tuning, real)


class _Launcher:
    """Launches a kernel in a tenth of the time of Taichi's wrapper. It never records on a Tape."""

    def __init__(self, kernel: Any, types: Mapping[str, Any], tuning: Tuning, real: Any) -> None:
        self._kernel, self._tuning, self._real = kernel._primal, tuning, real
        self._names = list(types)
        self._setters = list[tuple]()
        self._program = self._context = None
        for index, (name, kind) in enumerate(types.items()):
            members = enumerate(kind.members.items()) if name == _PACKED else ()
            places: list[tuple] = [(key, (index, at), own) for at, (key, own) in members]
            self._setters += [
                (key, at, _setter(own, len(at) > 1))
                for key, at, own in places or [(name, (index,), kind)]
            ]

    def __call__(self, values: Mapping[str, Any]) -> None:
        running = impl.get_runtime()
        if self._program is not running:
            self._compile(values)
            self._program, self._context = running, None
        context = self._context or self._traced().make_launch_context()
        if not self._context:
            self._given: list[Any] = [None] * len(self._setters)
        for at, (name, index, set_argument) in enumerate(self._setters):
            value, last = values[name], self._given[at]
            if last is None or last() is not value:
                set_argument(context, index, value)
                self._given[at] = weakref.ref(value) if type(value) is np.ndarray else None
        running.prog.launch_kernel(self._compiled, context)
        # On the CPU a launch leaves its context as it was, so arrays that are set can stay set.
        self._context = context if self._is_on_cpu else None

    def _traced(self) -> Any:
        return self._kernel.compiled_kernels[self._key]

    def _compile(self, values: Mapping[str, Any]) -> None:
        prog, self._is_on_cpu = impl.get_runtime().prog, config().arch == ti.cpu
        with warnings.catch_warnings(), _compiling(self._tuning, self._real):
            warnings.filterwarnings("ignore", ".*Calling non-taichi function")
            self._key = self._kernel.ensure_compiled(*map(values.get, self._names))
            self._compiled = prog.compile_kernel(
                prog.config(), prog.get_device_caps(), self._traced()
            )


def _setter(kind: Any, in_struct: bool) -> Callable[[Any, tuple, Any], None]:
    if is_array_type(kind):
        dtype = np.dtype(to_numpy_type(getattr(kind.dtype, "dtype", kind.dtype)))

        def set_array(context: Any, index: tuple, array: Any) -> None:
            if not isinstance(array, np.ndarray):
                return context.set_arg_ndarray(index, array.arr)
            assert array.dtype == dtype and array.flags.c_contiguous
            return context.set_arg_external_array_with_shape(
                index, array.ctypes.data, array.nbytes, array.shape[:1], 0
            )

        return set_array
    if isinstance(kind, matrix.MatrixType):
        set_part = _setter(kind.dtype, in_struct=True)

        def set_parts(context: Any, index: tuple, parts: Any) -> None:
            for at, part in enumerate(np.ravel(parts).tolist()):
                set_part(context, (*index, at), part)

        return set_parts
    number: type = int if kind == ti.i32 else float
    method = f"set_{'struct_' * in_struct}arg_{number.__name__}"
    return lambda context, index, value: getattr(context, method)(index, number(value))


@contextmanager
def _compiling(tuning: Tuning, real: Any) -> Iterator[None]:
    default = default_real()
    with (
        overridden(
            config(),
            cfg_optimization=False,
            advanced_optimization=tuning is Tuning.THOROUGH,
            real_matrix_scalarize=tuning is not Tuning.VECTORS,
        ),
        overridden(ASTTransformerContext, get_pos_info=_brief_place),
        keeping_vectors() if tuning is Tuning.VECTORS else nullcontext(),
    ):
        # The config hands out its `default_fp` by reference, so `overridden` could not restore it.
        _set_default_real(real or default)
        try:
            yield
        finally:
            _set_default_real(default)


def _set_default_real(real: Any) -> None:
    impl.get_runtime().set_default_fp(real)
    config().default_fp = real


def _brief_place(context: Any, node: Any) -> str:
    """Returns a file and line. Taichi's excerpt for each AST node takes a third of tracing time."""
    return f'File "{context.file}", line {node.lineno + context.lineno_offset}\n'
