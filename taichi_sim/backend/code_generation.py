"""From the LLVM IR that Taichi exports to machine code in this process, through llvmlite."""

import re
from functools import cache
from itertools import count, takewhile
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from taichi_sim.backend.intrinsics import ADDRESSES
from taichi_sim.backend.simd import WIDTH, shuffles

_RUNTIME_FIELD = re.compile(r"%struct\.LLVMRuntime[.\d]*\* %[\w.]+, i64 0, i32 (\d+)")
_PROVIDED = {"9", "10", "14"}
"""The fields of Taichi's runtime that `native.py` stands in for."""
_MADE_UP = re.compile(r"inttoptr \(i64 (\d+) to void \([^)]*\)\*\)")
_FUNCTION = re.compile(r"^(define .*@function_body.*) \{\n(.*:)\n((?:(?!\}).*\n)*)", re.MULTILINE)
_ARGUMENTS = re.compile(
    r"bitcast %struct\.RuntimeContext[.\d]*\* %\w+ to (\{.*\})\*\*$", re.MULTILINE
)
_FAST = " reassoc ninf nsz "
_FORMATS = {"float": ("i32", 23, 127), "double": ("i64", 52, 1023)}
"""The integer of the same size, the number of the fraction's bits, and the exponent's bias."""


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
    if found := _ARGUMENTS.search(text):  # Spelled out at each use, this type is most of the text.
        text = text.replace(found[1], "%Arguments")
        text = text.replace("\n\n", f"\n\n%Arguments = type {found[1]}\n", 1)
    used = set(_RUNTIME_FIELD.findall(text))
    assert used <= _PROVIDED, f"the kernel needs the fields {used} of Taichi's runtime"
    text = re.sub(r"@\w+_c\d+_\d+_kernel_(\d+)_\w+", r"@task_\1", text)
    text = _FUNCTION.sub(_tuned, text)
    names = {str(address): name for name, address in ADDRESSES.items()}
    called = sorted({names[address] for address in _MADE_UP.findall(text)})
    text = _MADE_UP.sub(lambda match: f"@{names[match[1]]}", text)
    text = "\n".join((text, *map(_definition, called)))
    return text.replace(_FAST, f"{_FAST}contract ") if fuses else text


def _tuned(function: re.Match) -> str:
    """Returns the function of a parallel loop with two changes, which make it quicker.

    It reads a copy of the kernel's arguments, since it would else load an array's address again
    after each store. And it has a frame pointer, without which LLVM aligns no spilled vector.
    """
    head, label, body = function.groups()
    head = head.replace("define internal", "define")  # `linking.py` calls it directly.
    lines = [f'{head} "frame-pointer"="all" {{', label]
    body, uses = re.subn(r"= load %Arguments\*, .*", "= bitcast ptr %arguments to ptr", body)
    if uses:
        lines += [
            "%arguments = alloca %Arguments",
            "%given = load ptr, ptr %0",
            "%values = load %Arguments, ptr %given",
            "store %Arguments %values, ptr %arguments",
        ]
    return "\n".join([*lines, body])


def _definition(intrinsic: str) -> str:
    name, scalar = intrinsic.split("_")
    writers = _transpose, _load, _store, _prefetch, _exponent, _power, _invoke
    write = {each.__name__: each for each in writers}[f"_{name}"]
    given, *lines = write(scalar, f"<{WIDTH} x {scalar}>")
    head = f"define internal void @{intrinsic}({given}) alwaysinline {{"
    return "\n".join([head, *lines, "ret void", "}"])


def _load(scalar: str, vector: str) -> list[str]:
    return [
        "i32 %at, ptr %numbers, ptr %to",
        f"%from = getelementptr {scalar}, ptr %numbers, i32 %at",
        f"%found = load {vector}, ptr %from, align 4",
        f"store {vector} %found, ptr %to",
    ]


def _store(scalar: str, vector: str) -> list[str]:
    return [
        f"i32 %at, {vector} %value, ptr %numbers",
        f"%to = getelementptr {scalar}, ptr %numbers, i32 %at",
        f"store {vector} %value, ptr %to, align 4",
    ]


def _prefetch(scalar: str, vector: str) -> list[str]:
    return ["ptr %place", "call void @llvm.prefetch.p0(ptr %place, i32 0, i32 3, i32 1)"]


def _exponent(scalar: str, vector: str) -> list[str]:
    """Stores the floor of each positive lane's binary logarithm."""
    bits, digits, bias = _FORMATS[scalar]
    whole, short = f"<{WIDTH} x {bits}>", f"<{WIDTH} x i32>"
    return [
        f"{vector} %value, ptr %to",
        f"%bits = bitcast {vector} %value to {whole}",
        f"%biased = lshr {whole} %bits, splat ({bits} {digits})",
        f"%short = {'bitcast' if whole == short else 'trunc'} {whole} %biased to {short}",
        f"%exponent = sub {short} %short, splat (i32 {bias})",
        f"%found = sitofp {short} %exponent to {vector}",
        f"store {vector} %found, ptr %to",
    ]


def _power(scalar: str, vector: str) -> list[str]:
    """Stores each lane's nearest whole number, and 2 to that power if the format can hold it."""
    bits, digits, bias = _FORMATS[scalar]
    whole, shifter = f"<{WIDTH} x {bits}>", f"splat ({scalar} {1.5 * 2**digits:.1f})"
    return [
        f"{vector} %value, ptr %rounded, ptr %power",
        f"%shifted = fadd {vector} %value, {shifter}",  # This leaves no digits for a fraction.
        f"%nearest = fsub {vector} %shifted, {shifter}",
        f"%bits = bitcast {vector} %shifted to {whole}",
        f"%biased = add {whole} %bits, splat ({bits} {bias})",
        f"%found = shl {whole} %biased, splat ({bits} {digits})",
        f"store {vector} %nearest, ptr %rounded",
        f"%real = bitcast {whole} %found to {vector}",
        f"store {vector} %real, ptr %power",
    ]


def _invoke(scalar: str, vector: str) -> list[str]:
    return [
        "i64 %function, i64 %context, i32 %index",
        "%body = inttoptr i64 %function to ptr",
        "call void %body(i64 %context, ptr null, i32 %index)",
    ]


def _transpose(scalar: str, vector: str) -> list[str]:
    """Returns the parameters and lines of a function that stores its vectors' transpose."""
    lanes = range(WIDTH)
    given = [*(f"{vector} %r0_{at}" for at in lanes), *(f"ptr %to{at}" for at in lanes)]
    lines = [", ".join(given)]
    for done, places in enumerate(rounds := shuffles(64 if scalar == "double" else 32)):
        for at, own in enumerate(places):
            rows, columns = divmod(own, WIDTH)
            sources = ", ".join(f"{vector} %r{done}_{row}" for row in (rows.min(), rows.max()))
            mask = ", ".join(f"i32 {each}" for each in columns + WIDTH * (rows > rows.min()))
            lines.append(f"%r{done + 1}_{at} = shufflevector {sources}, <{WIDTH} x i32> <{mask}>")
    return lines + [f"store {vector} %r{len(rounds)}_{at}, ptr %to{at}" for at in lanes]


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
