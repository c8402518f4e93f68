"""LLVM text to assembly, to object code, and to loaded machine code."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from poolwright.codegen.target import Target
from poolwright.core.errors import DeviceError
from poolwright.runtime.lock import LOCK, inner_locks
from poolwright.runtime.symbols import undefined_symbols

__all__ = [
    "Library",
    "assembly",
    "binding",
    "compile_and_load",
    "object_code",
    "undefined_symbols",
]

REPORT_FRAME = '"warn-stack-size"="0"'
_FRAME = re.compile(rb"warning: .*stack frame size \((\d+)\) exceeds .* '(.+)'\r?\n")


@functools.cache
def binding() -> Any:
    """llvmlite, which is slow to import and so waits until it is needed."""
    with LOCK:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Finalisers and Numba take llvmlite's own lock without ours.
        inner_locks.append(llvm.ffi.lib._lock)
        return llvm


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as (machine, module):
        return str(machine.emit_assembly(module))


def object_code(text: str, target: Target, plain: bool = False) -> bytes:
    with _optimised(text, target, plain) as (machine, module):
        return bytes(machine.emit_object(module))


@contextmanager
def warnings_to(file: IO[bytes]) -> Iterator[None]:
    """LLVM writes them straight to standard error, so all of that goes to the file meanwhile."""
    with LOCK:
        saved = os.dup(2)
        try:
            os.dup2(file.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


@contextmanager
def frames_reported() -> Iterator[dict[str, int]]:
    """Gives the bytes of stack of each function with the attribute `REPORT_FRAME` that is compiled
    meanwhile, once it is over. LLVM tells that only in a warning."""
    import tempfile

    frames: dict[str, int] = {}
    with tempfile.TemporaryFile() as file:
        with warnings_to(file):
            yield frames
        file.seek(0)
        caught = file.read()
    frames.update((name.decode(), int(size)) for size, name in _FRAME.findall(caught))
    if others := _FRAME.sub(b"", caught):
        os.write(2, others)


class Library:
    """Object code loaded into this process, for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        # LLVM would bind a missing symbol to address 0 without a word.
        if missing := undefined_symbols(code):
            raise DeviceError(
                f"generated code needs {', '.join(missing)}, but may call nothing outside "
                "itself; please report this as a fault in poolwright"
            )
        with LOCK:
            llvm = binding()
            try:
                llvm.check_jit_execution()
            except OSError as error:
                raise DeviceError(f"this process may not run generated code: {error}") from error
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
            # llvmlite's memory manager keeps code and constants within reach of each other.
            with llvm.create_context() as context, llvm.parse_assembly("", context) as blank:
                self._engine = llvm.create_mcjit_compiler(blank, machine, use_lmm=True)
                self._engine.remove_module(blank)  # compiling even this would keep 700 KB
            self._code = code  # the engine reads it in place
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Where a function or a global variable lies."""
        with LOCK:
            return int(self._engine.get_global_value_address(name))


def compile_and_load(text: str, target: Target) -> Library:
    return Library(object_code(text, target))


@functools.lru_cache(maxsize=8)
def _machine(target: Target) -> Any:
    llvm = binding()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@contextmanager
def _optimised(text: str, target: Target, plain: bool = False) -> Iterator[tuple[Any, Any]]:
    with LOCK:
        llvm = binding()
        machine = _machine(target)
        # A context keeps every type and constant that it has seen, so each module gets its own.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = target.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            for function in module.functions:
                if not function.is_declaration:
                    _simplify(function, machine, plain)
            yield machine, module


def _simplify(function: Any, machine: Any, plain: bool) -> None:
    """Level-1 clean-up. Schedules choose their own vectors and unrolling."""
    llvm = binding()
    with llvm.create_pipeline_tuning_options(speed_level=1) as options:
        options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            if plain:
                passes = llvm.create_new_function_pass_manager()
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
            else:
                passes = builder.getFunctionPassManager()
            passes.run(function, builder)
            # Closing it would free nothing: its class inherits an empty `_dispose` first.
            llvm.ffi.lib.LLVMPY_DisposeNewFunctionPassManger(passes)
            passes.detach()
