"""The only use of Taichi's internals.

Plain Python that a kernel calls runs while the kernel is traced, and can emit code. These are the
few operations that such code needs.
"""

import linecache
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import taichi as ti
from taichi.lang import impl, matrix, misc
from taichi.lang.expr import Expr
from taichi.lang.struct import StructType
from taichi.lang.util import to_numpy_type
from taichi.types.ndarray_type import NdarrayType

MOST_ARGUMENTS = 64
"""That Taichi allows a kernel."""
Index = ti.i32
"""Annotates an integer argument of a `ti.func`."""
Ref = ti.template()
"""Annotates any other argument of a `ti.func`: it is passed by reference."""


class Traced:
    """A Python object that a kernel may hold in a local variable."""

    _data_oriented = True


class Arguments(Traced):
    """Those of a kernel, by name."""

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments)


def program() -> Any:
    """Stands for the running program, or is None. Every `ti.init` makes a new one.

    It is not the C++ object itself, whose late destruction would free its successor's memory.
    """
    return impl.get_runtime() if impl.get_runtime().prog else None


class _FreedWhenDropped:
    """Taichi never frees an array of vectors, and frees a scalar one in whatever program runs."""

    arr: Any = None

    def __init__(self, *arguments: Any) -> None:
        self._program = impl.get_runtime()
        super().__init__(*arguments)

    def __del__(self) -> None:
        if self._program.prog and self.arr:
            self._program.prog.delete_ndarray(self.arr)


class _Scalars(_FreedWhenDropped, ti.ScalarNdarray): ...


class _Vectors(_FreedWhenDropped, ti.VectorNdarray): ...


def device_array(scalar: Any, count: int, width: int) -> Any:
    return _Vectors(width, scalar, (count,)) if width > 1 else _Scalars(scalar, (count,))


def config() -> Any:
    return impl.current_cfg()


def open_tape() -> Any:
    """The `ti.ad.Tape` that is recording, or None."""
    return impl.get_runtime().target_tape


def supports(arch: Any) -> bool:
    return misc.is_arch_supported(arch)


def show_packed(canvas: Any, pixels: np.ndarray) -> None:
    """GGUI's `set_image` for RGBA bytes that are already packed. It would spend 10 ms on that."""
    from taichi.ui.utils import get_field_info

    canvas.canvas.set_image(get_field_info(pixels))


def named(value: Any) -> Any:
    """Evaluate an expression once, here. Without a name, each use would repeat it."""
    return impl.expr_init(value)


def together(*values: Any) -> tuple:
    """A kernel can unpack `*values` in a call, but not in a tuple."""
    return values


def element(array: Any, *index: Any) -> Any:
    return impl.subscript(None, array, *index)


def assign(target: Any, value: Any) -> None:
    target._assign(value)


def accumulate(target: Any, value: Any, atomic: bool) -> None:
    if atomic:
        ti.atomic_add(target, value)
    else:
        assign(target, target + value)


def entries(value: Any) -> np.ndarray:
    """The scalar expressions of a scalar, vector or matrix, as an array of objects."""
    if not isinstance(value, Expr):
        return np.array(value, dtype=object)
    value = named(value)
    scalars = np.empty(value.get_shape() if value.is_tensor() else (), dtype=object)
    for index in np.ndindex(scalars.shape):
        scalars[index] = element(value, *index) if index else value
    return scalars


def assemble(scalars: np.ndarray) -> Any:
    """The inverse of `entries`."""
    return named(matrix.make_matrix(scalars.tolist()) if scalars.ndim else scalars.item())


def is_array_type(annotation: Any) -> bool:
    return isinstance(annotation, NdarrayType)


def make_kernel(
    name: str,
    arguments: Mapping[str, Any],
    bundle: Callable,
    body: Any,
    thorough: bool,
    real: Any = None,
) -> Callable:
    """A kernel with the given annotated arguments that runs `body(bundle(**arguments))`.

    Taichi reads a kernel's signature from source text, so the text is generated. The kernel is
    called with a mapping that holds at least its arguments. A `thorough` one runs up to a sixth
    faster, and compiles two to five times as long. With `real`, that is its `float`.
    """
    plain = [name for name, kind in arguments.items() if not is_array_type(kind)]
    if len(arguments) > MOST_ARGUMENTS and len(plain) > 1:
        return _with_packed(plain, name, arguments, bundle, body, thorough)
    parameters = ", ".join(f"{argument}: types['{argument}']" for argument in arguments)
    keywords = ", ".join(f"{argument}={argument}" for argument in arguments)
    source = f"def {name}({parameters}):\n    bundled = bundle({keywords})\n    body(bundled)\n"
    # Taichi reads the text again after a restart, so each signature needs a file of its own.
    file = f"<taichi_sim kernel {name} {zlib.crc32(source.encode())}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"types": arguments, "bundle": bundle, "body": body, "__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    return _Launcher(ti.kernel(scope[name]), arguments, thorough, real)


class _Launcher:
    """Launches in a tenth of the time of Taichi's own wrapper, and never records on a Tape."""

    def __init__(
        self, kernel: Any, arguments: Mapping[str, Any], thorough: bool, real: Any
    ) -> None:
        self._kernel, self._thorough, self._real = kernel._primal, thorough, real
        self._setters = [
            (name, (index,), _setter(kind)) for index, (name, kind) in enumerate(arguments.items())
        ]
        self._program = None

    def __call__(self, values: Mapping[str, Any]) -> None:
        running = impl.get_runtime()
        if self._program is not running:
            self._compile(values)
            self._program = running
        context = self._traced().make_launch_context()
        for name, index, set_argument in self._setters:
            set_argument(context, index, values[name])
        running.prog.launch_kernel(self._compiled, context)

    def _traced(self) -> Any:
        return self._kernel.compiled_kernels[self._key]

    def _compile(self, values: Mapping[str, Any]) -> None:
        prog = impl.get_runtime().prog
        with warnings.catch_warnings(), _compiling(self._thorough, self._real):
            warnings.filterwarnings("ignore", ".*Calling non-taichi function")
            self._key = self._kernel.ensure_compiled(*(values[each[0]] for each in self._setters))
            self._compiled = prog.compile_kernel(
                prog.config(), prog.get_device_caps(), self._traced()
            )


def _setter(kind: Any) -> Callable[[Any, tuple, Any], None]:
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
        return lambda context, index, value: kind.set_kernel_struct_args(
            kind(*value), context, index
        )
    if isinstance(kind, StructType):
        return lambda context, index, value: kind.set_kernel_struct_args(value, context, index)
    if kind == ti.i32:
        return lambda context, index, value: context.set_arg_int(index, int(value))
    return lambda context, index, value: context.set_arg_float(index, float(value))


@contextmanager
def _compiling(thorough: bool, real: Any) -> Iterator[None]:
    """Taichi's passes take time with the square of a kernel's size, and LLVM repeats most of them.

    Its autodiff does need them, so they are off for our own kernels alone.
    """
    settings, running = config(), impl.get_runtime()
    before = settings.cfg_optimization, settings.advanced_optimization, running.default_fp
    settings.cfg_optimization, settings.advanced_optimization = False, thorough
    running.set_default_fp(real or running.default_fp)
    try:
        yield
    finally:
        settings.cfg_optimization, settings.advanced_optimization = before[:2]
        running.set_default_fp(before[2])


def _with_packed(
    plain: list[str],
    name: str,
    arguments: Mapping[str, Any],
    bundle: Callable,
    body: Any,
    thorough: bool,
) -> Callable:
    """As `make_kernel`, with those arguments in one struct. A vector would be slow to compile."""
    kind = ti.types.struct(**{each: arguments[each] for each in plain})

    def unpack(packed: Any, **others: Any) -> Any:
        return bundle(**others, **{each: getattr(packed, each) for each in plain})

    others = {each: own for each, own in arguments.items() if each not in plain}
    launch = make_kernel(name, others | {"packed": kind}, unpack, body, thorough)
    return lambda values: launch({**values, "packed": kind(*(values[each] for each in plain))})
