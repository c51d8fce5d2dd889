"""Making kernels: their signatures, their tracing, and the choice of how they are launched."""

import linecache
import logging
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import taichi as ti
from taichi.lang import impl
from taichi.lang.ast.ast_transformer_utils import ASTTransformerContext
from taichi.lang.matrix import MatrixType

from taichi_sim.backend.frontend import config, default_real, is_array_type, runs_natively
from taichi_sim.backend.launching import PACKED, TaichiLaunch, scalar_dtype
from taichi_sim.backend.overriding import overridden
from taichi_sim.backend.simd import keeping_vectors

MAX_ARGUMENTS = 64
"""The most arguments that Taichi can launch a kernel with."""
_CODE_SETTINGS = (
    *("default_ip", "default_up", "fast_math", "cpu_max_num_threads", "default_cpu_block_dim"),
    *("cpu_block_dim_adaptive", "make_cpu_multithreading_loop", "make_thread_local"),
)
"""The settings of `ti.init` that change what a kernel computes on the CPU, or on which threads."""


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
) -> Callable[[Mapping[str, Any]], None]:
    """Returns a kernel with the given annotated arguments that runs `body(bundle(**arguments))`.

    The kernel is called with a mapping that holds at least its arguments. `real`, if given, is its
    `float` type. Its code must follow from these arguments alone, since they key the kernel cache.
    """
    return Kernel(name, arguments, bundle, body, tuning, real)


class Kernel:
    most_arguments = MAX_ARGUMENTS
    """Beyond this many, the plain arguments are packed into one."""

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any],
        bundle: Callable,
        body: Any,
        tuning: Tuning,
        real: Any,
    ) -> None:
        self._name, self._arguments, self._bundle, self._body = name, arguments, bundle, body
        self._tuning, self._real, self._program = tuning, real, None
        plain = {key: kind for key, kind in arguments.items() if not is_array_type(kind)}
        self._packed = plain if len(arguments) > self.most_arguments else {}
        self.types = {key: kind for key, kind in arguments.items() if key not in self._packed}
        self.types |= {PACKED: ti.types.struct(**self._packed)} if self._packed else {}

    def __call__(self, values: Mapping[str, Any]) -> None:
        running = impl.get_runtime()
        if self._program is not running:
            self._launch, self._program = self.launcher(), running
        self._launch(values)

    def launcher(self) -> Callable:
        """Compiles it for the running device, and returns what launches it."""
        if not runs_natively():
            with self._tracing() as traced:
                return TaichiLaunch(traced, self.types)
        from taichi_sim.backend import native  # It needs llvmlite.

        return native.NativeLaunch(self.machine_code(), self.types)

    def zeros(self) -> dict[str, Any]:
        """Returns arguments of the right types, which is all that a trace needs of them."""
        return {
            name: np.zeros((1, *_shape_of(kind.dtype)), scalar_dtype(kind))
            if is_array_type(kind)
            else np.zeros(_shape_of(kind))
            for name, kind in self._arguments.items()
        }

    def recipe(self) -> tuple:
        """Returns all that its machine code follows from."""
        settings = [getattr(config(), name) for name in _CODE_SETTINGS]
        settings.append(impl.get_runtime().short_circuit_operators)
        real = self._real or default_real()
        return self._arguments, self._bundle, self._body, real, settings, self._tuning

    def machine_code(self) -> bytes:
        from taichi_sim.backend import kernel_cache

        return kernel_cache.machine_code(
            self.recipe(), self._llvm_ir, self._tuning is Tuning.VECTORS
        )

    def _llvm_ir(self) -> str:
        """Returns the kernel as Taichi exports it for ahead-of-time use."""
        # Taichi's cache does not tell one intrinsic from another, and ours makes it needless.
        uncached = overridden(config(), offline_cache=False)
        with uncached, self._tracing() as traced, tempfile.TemporaryDirectory() as folder:
            module = impl.get_runtime().prog.make_aot_module_builder(ti.cpu, [])
            module.add("kernel", traced)
            module.dump(folder, "")
            return Path(folder, "kernel.ll").read_text()

    @contextmanager
    def _tracing(self) -> Iterator[Any]:
        """Yields the traced kernel, with Taichi set to compile it."""
        logging.getLogger(__name__).info("compiling %s", self._name)
        with warnings.catch_warnings(), _compiling(self._tuning, self._real):
            warnings.filterwarnings("ignore", ".*Calling non-taichi function")
            key = self._kernel.ensure_compiled(*map(self.zeros().get, self.types))
            yield self._kernel.compiled_kernels[key]

    @cached_property
    def _kernel(self) -> Any:
        """Taichi reads a kernel's signature from source text, so the text is generated."""
        name, packed = self._name, self._packed
        parameters = ", ".join(f"{key}: types['{key}']" for key in self.types)
        given = ", ".join(f"{key}={f'{PACKED}.' * (key in packed)}{key}" for key in self._arguments)
        source = f"def {name}({parameters}):\n    bundled = bundle({given})\n    body(bundled)\n"
        # Taichi reads the text again after a restart, so each signature needs a file of its own.
        file = f"<taichi_sim kernel {name} {zlib.crc32(source.encode())}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        scope = {"types": self.types, "bundle": self._bundle, "body": self._body}
        exec(compile(source, file, "exec"), scope := scope | {"__name__": __name__})
        return ti.kernel(scope[name])._primal


def _shape_of(kind: Any) -> tuple[int, ...]:
    return kind.get_shape() if isinstance(kind, MatrixType) else ()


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
