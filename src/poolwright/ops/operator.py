"""What all operators share: validate and configure."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from poolwright.core.arguments import refusal
from poolwright.core.errors import DeviceError, Status, ValidationError
from poolwright.core.limits import MAX_CELLS, MAX_RESULT_BYTES
from poolwright.core.spec import TensorSpec
from poolwright.core.strides import may_overlap_itself, same_strides
from poolwright.devices import find_device
from poolwright.ops.plan import Plan, Task
from poolwright.runtime.targets import named_target

Specs = tuple[TensorSpec, ...]


class Job(NamedTuple):
    """What an operator makes of its input specs.

    `outputs` are dense, in the memory order that the operator prefers. `problem` is given the
    specs of the inputs and outputs as the kernel will see them; it is not called for an empty
    result, and does not raise. With `shared_strides`, those inputs all have the same element
    strides, and so have those outputs. If there are `refusals`, the kernel has one more output,
    a flag, and they give the error for each number that it may set that to.
    """

    inputs: Specs
    outputs: Specs
    problem: Callable[[Specs, Specs], Any]
    shared_strides: bool = False
    refusals: tuple[tuple[int, str], ...] = ()
    apart: Specs = ()  # further inputs, with strides of their own
    constants: tuple[Any, ...] = ()  # dense NumPy arrays, which the kernel reads after those


class Operator(abc.ABC):
    """An operation with its arguments. A subclass stores them unchecked, and has `describe`."""

    input_names: ClassVar[tuple[str, ...]] = ("x",)
    plan_class: ClassVar[type[Plan]] = Plan
    most_result_bytes: ClassVar[int] = MAX_RESULT_BYTES

    @abc.abstractmethod
    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        """Checks the arguments against sound specs, at most one for each of `input_names`."""

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that its plans depend on, for a key of the call cache."""
        return type(self), *vars(self).values()

    @property
    def label(self) -> str:
        """What a profile calls it."""
        return type(self).__name__.strip("_").lower()

    def validate(
        self,
        spec: TensorSpec | Sequence[TensorSpec],
        out_spec: TensorSpec | Sequence[TensorSpec] | None = None,
        *,
        device: str | None = None,
        target: str | None = None,
    ) -> Status:
        """Whether `configure` accepts these arguments. It compiles nothing and never raises."""
        try:
            job = self._checked_job(spec, out_spec)
            if (device := _checked_device(device, target)) != "cpu":
                # A CPU does every job. What a GPU lacks shows as its kernel is chosen and printed.
                task = self._task(job, device, out_spec is not None)
                for stage in self.plan_class(task, device, loads=False).program.stages:
                    stage.code.text()
        except (ValidationError, DeviceError) as error:
            return Status(str(error))
        return Status()

    def configure(
        self,
        spec: TensorSpec | Sequence[TensorSpec],
        out_spec: TensorSpec | Sequence[TensorSpec] | None = None,
        *,
        device: str | None = None,
        target: str | None = None,
    ) -> Plan:
        """Selects and compiles a kernel. Several inputs, or outputs, take a tuple of specs.

        With `target`, the name of any CPU that LLVM knows, the plan can be read but not run.
        """
        job = self._checked_job(spec, out_spec)
        device = _checked_device(device, target)
        return self.plan_class(self._task(job, device, out_spec is not None), device, target)

    def _task(self, job: Job, device: str, has_out_spec: bool) -> Task:
        reads = _addressable(job.inputs, job.shared_strides, swaps_bytes=device == "cpu")
        reads += _addressable(job.apart, False, swaps_bytes=device == "cpu")
        writes = job.outputs
        if has_out_spec:
            writes = _addressable(writes, job.shared_strides, swaps_bytes=False)
        problem = job.problem(reads, writes) if writes[0].size else None
        return Task(
            self.input_names,
            job.inputs + job.apart,
            job.outputs,
            reads,
            writes,
            problem,
            job.refusals,
            job.constants,
        )

    def _checked_job(self, spec: object, out_spec: object) -> Job:
        job = self.describe(*_checked_specs("spec", spec, len(self.input_names)))
        for name, source in zip(self.input_names, job.inputs, strict=False):
            if source.size > MAX_CELLS:
                rule = f"one call reads at most {MAX_CELLS} cells; work in pieces, as Dask does"
                raise refusal(f"{name}.shape", source.shape, rule)
        for result in job.outputs:
            cells = math.prod(filter(None, result.shape))  # NumPy limits empty arrays too
            if cells * result.dtype.itemsize > self.most_result_bytes:
                raise ValidationError(
                    f"the result would have shape {result.shape}, and the limit is "
                    f"{self.most_result_bytes} bytes; check the window arguments, or work in pieces"
                )
        if out_spec is None:
            return job
        given = _checked_specs("out_spec", out_spec, len(job.outputs))
        if len(given) != len(job.outputs):
            raise ValidationError(f"there are {len(job.outputs)} results; give out a tuple of them")
        return job._replace(outputs=tuple(map(_agreed_output, given, job.outputs)))


class KeywordOperator(Operator):
    """One whose `__init__` stores each of its declared keywords under its own name."""

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _checked_device(device: object, target: object) -> str:
    name = "cpu" if device is None else find_device(device).name
    if target is not None:
        if name != "cpu" or not isinstance(target, str):
            rule = "it must be the name of a CPU, such as 'cortex-a53', with device='cpu'"
            raise refusal("target", target, rule)
        named_target(target)
    return name


def _checked_specs(name: str, value: object, most: int) -> Specs:
    if isinstance(value, TensorSpec):
        return (value.checked(),)
    specs = value if isinstance(value, tuple | list) else ()
    if not 1 <= len(specs) <= most or not all(isinstance(spec, TensorSpec) for spec in specs):
        several = f", or a tuple of up to {most}" if most > 1 else ""
        raise refusal(name, value, f"it must be one poolwright.TensorSpec{several}")
    return tuple([spec.checked() for spec in specs])


def _agreed_output(given: TensorSpec, inferred: TensorSpec) -> TensorSpec:
    """The inferred spec with the given strides. The given one may leave out layout and quant."""
    for field in ("shape", "dtype", "layout", "quant"):
        value, wanted = getattr(given, field), getattr(inferred, field)
        if value is not None and (wanted is None or value != wanted):
            mend = "set out_quant to requantise" if field == "quant" else "give out the same"
            raise ValidationError(f"out.{field}={value}: the result's is {wanted}; {mend}")
    if may_overlap_itself(given.shape, given.strides, given.dtype.itemsize):
        rule = "its cells may overlap one another; use a dense array, or a slice of one"
        raise refusal("out.strides", given.strides, rule)
    return TensorSpec(given.shape, given.dtype, inferred.layout, inferred.quant, given.strides)


def _addressable(specs: Specs, shared_strides: bool, *, swaps_bytes: bool) -> Specs:
    """`specs`, with a dense stand-in for each array that a kernel cannot use in place."""
    usable = [
        spec if spec.has_element_strides and (swaps_bytes or spec.dtype.isnative) else spec.dense()
        for spec in specs
    ]
    if shared_strides and not all(_steps_alike(spec, usable[0]) for spec in usable[1:]):
        dense = [spec.dense(usable[0].order) for spec in usable]
        usable = [a if _steps_alike(a, b) else b for a, b in zip(usable, dense, strict=True)]
    return tuple(usable)


def _steps_alike(first: TensorSpec, second: TensorSpec) -> bool:
    return same_strides(first.shape, first.element_strides, second.element_strides)
