"""From the LLVM IR that Taichi exports to machine code in this process, through llvmlite."""

import re
from functools import cache
from itertools import count, takewhile
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from taichi_sim.backend.simd import TRANSPOSE, WIDTH, shuffles

_RUNTIME_FIELD = re.compile(r"%struct\.LLVMRuntime[.\d]*\* %[\w.]+, i64 0, i32 (\d+)")
_PROVIDED = {"9", "10", "14"}
"""The fields of Taichi's runtime that `native.py` stands in for."""
_TRANSPOSE = re.compile(rf"inttoptr \(i64 {TRANSPOSE} to void \(<{WIDTH} x (\w+)>[^)]*\)\*\)")
_FAST = " reassoc ninf nsz "


@cache
def target() -> str:
    """Returns all that the machine code depends on, besides its IR."""
    return " ".join((llvmlite.__version__, *_host()))


def _host() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def prepared(text: str, fuses: bool) -> str:
    """Returns Taichi's IR with its tasks, one for each top-level loop, named by their order.

    With `fuses`, a product and a sum may become one instruction (FMA). That is faster and more
    exact, but a*b - b*a is then not zero, on which geometric predicates rely.
    """
    used = set(_RUNTIME_FIELD.findall(text))
    assert used <= _PROVIDED, f"the kernel needs the fields {used} of Taichi's runtime"
    text = re.sub(r"@\w+_c\d+_\d+_kernel_(\d+)_\w+", r"@task_\1", text)
    scalars = sorted(set(_TRANSPOSE.findall(text)))
    text = "\n".join((_TRANSPOSE.sub(r"@transpose_\1", text), *map(_transpose, scalars)))
    return text.replace(_FAST, f"{_FAST}contract ") if fuses else text


def _transpose(scalar: str) -> str:
    """Returns the IR of a function that stores the transpose of its vectors at its pointers."""
    vector, lanes = f"<{WIDTH} x {scalar}>", range(WIDTH)
    given = [*(f"{vector} %r0_{at}" for at in lanes), *(f"ptr %to{at}" for at in lanes)]
    lines = [f"define internal void @transpose_{scalar}({', '.join(given)}) alwaysinline {{"]
    for done, places in enumerate(rounds := shuffles(64 if scalar == "double" else 32)):
        for at, own in enumerate(places):
            rows, columns = divmod(own, WIDTH)
            sources = ", ".join(f"{vector} %r{done}_{row}" for row in (rows.min(), rows.max()))
            mask = ", ".join(f"i32 {each}" for each in columns + WIDTH * (rows > rows.min()))
            lines.append(f"%r{done + 1}_{at} = shufflevector {sources}, <{WIDTH} x i32> <{mask}>")
    lines += [f"store {vector} %r{len(rounds)}_{at}, ptr %to{at}" for at in lanes]
    return "\n".join([*lines, "ret void", "}"])


def object_file(text: str) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine()
        module.data_layout = str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.run(
            module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        )
        # This order of instructions spills fewer registers, which matters most to packets in f64.
        llvm.set_option("taichi-sim", "-pre-RA-sched=list-burr")
        try:
            return machine.emit_object(module)
        finally:
            llvm.set_option("taichi-sim", "-pre-RA-sched=default")  # Numba shares this LLVM.


class Library:
    """An object file, loaded for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)

    def tasks(self) -> list[int]:
        return list(takewhile(bool, (self.address(f"task_{at}") for at in count())))


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        *_host(), reloc="static", jit=True
    )
