"""A CPU as a `Device`."""

from collections.abc import Sequence
from dataclasses import dataclass

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.core.spec import TensorSpec
from poolwright.devices import cpu
from poolwright.runtime.targets import host_target


@dataclass(frozen=True)
class Cpu:
    """This machine's CPU or, to read the code that it would get, a `foreign` one."""

    foreign: Target | None = None
    name = "cpu"

    @property
    def target(self) -> Target:
        return self.foreign or host_target()

    def load(
        self, program: Program, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> cpu.Executable:
        return cpu.Executable(program, inputs=_operands(inputs), outputs=_operands(outputs))

    def assembly(self, program: Program) -> str:
        return cpu.assembly(program, self.target)


def open_device(index: int) -> Cpu:
    return Cpu()


def _operands(specs: Sequence[TensorSpec]) -> list[cpu.Operand]:
    return [cpu.Operand(spec.dtype, spec.shape, spec.strides) for spec in specs]
