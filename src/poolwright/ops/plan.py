"""A configured operator: one kernel for one set of specs, on any device."""

import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from poolwright.arrays import View, adapter_for
from poolwright.arrays.adapter import host_empty, no_room
from poolwright.codegen.program import Program, Stage
from poolwright.core.arguments import refusal
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.core.lazy import cached_property
from poolwright.core.spec import TensorSpec
from poolwright.devices import Device, Executable, cpu, find_device
from poolwright.devices.host import Cpu
from poolwright.ops import binding, copies
from poolwright.ops.checked import FLAG, Checked
from poolwright.ops.constants import WithConstants
from poolwright.ops.work import Window
from poolwright.runtime.calls import calls
from poolwright.runtime.capacity import memory_capacity
from poolwright.runtime.targets import named_target

_NO_WORK = Program((), name="empty", explanation="The result has no cells: nothing runs.")


class Task(NamedTuple):
    """All that a plan is made from.

    `reads` and `writes` are what the kernel sees: the `inputs` and `outputs`, or the specs of
    copies where it cannot use those in place. `problem` is None if the result is empty.
    """

    names: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    reads: tuple[TensorSpec, ...]
    writes: tuple[TensorSpec, ...]
    problem: Any
    refusals: tuple[tuple[int, str], ...] = ()
    constants: tuple[Any, ...] = ()


class Plan:
    """What `configure` returns. Any number of threads may run it at once.

    >>> import numpy as np, poolwright as pw
    >>> plan = pw.Pool("max", 2).configure(pw.TensorSpec((4,), "int32"))
    >>> plan.run(np.int32([1, 5, 7, 2]))
    array([5, 7], dtype=int32)

    `run(*inputs, out=None, window=None, workspace=None)` takes arrays that match the specs. With
    `window`, a part of `plan.window`, it does only that part, on the calling thread. `workspace`
    is an array of `workspace_bytes` or more, which it uses in place of the memory that plans share.
    """

    run: Callable[..., Any]

    def __init__(
        self, task: Task, device: str = "cpu", target: str | None = None, loads: bool = True
    ) -> None:
        self.task, self.device, self.target = task, device, target
        self.processor = find_device(device) if target is None else Cpu(named_target(target))
        self.in_place = task.reads == task.inputs and task.writes == task.outputs
        self.program = _NO_WORK if task.problem is None else self.select(self.processor)
        self.executable: Executable | None = None
        if task.problem is not None and target is None and loads:
            self.executable = self.load(self.processor)

    def select(self, device: Device) -> Program:
        from poolwright.kernels import registry

        return registry.select(self.task.problem, device.target)

    def constants(self, device: Device) -> Sequence[Any]:
        """Dense NumPy arrays, which the program reads after the inputs."""
        return self.task.constants

    def guard(self, flag: int) -> tuple[Stage, str] | None:
        """What `execute` checks of the inputs' values, as a stage that sets the buffer `flag`
        to 1, and the error. An exported plan has no Python to do that."""
        return None

    def load(self, device: Device) -> Executable:
        task, constants = self.task, self.constants(device)
        reads = (*task.reads, *(TensorSpec(array.shape, array.dtype) for array in constants))
        executable = device.load(self.program, reads, (*task.writes, *[FLAG] * bool(task.refusals)))
        if task.refusals:
            executable = Checked(executable, dict(task.refusals))
        return WithConstants(executable, constants, len(task.reads)) if constants else executable

    def __getattr__(self, name: str) -> Any:
        # `run` is made on first use, since the functions never need it.
        if name != "run":
            raise AttributeError(f"a plan has no attribute {name!r}")
        native = self.native_executable
        self.run = self._run if native is None else native.entry(self._run)
        return self.run

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.device, self.target)

    def __repr__(self) -> str:
        shapes = f"{self.task.inputs[0].shape} -> {self.task.outputs[0].shape}"
        return f"<Plan {self.name} on {self.target or self.device}: {shapes}>"

    @property
    def name(self) -> str:
        """The name of the kernel."""
        return self.program.name

    @property
    def output(self) -> Any:
        """The spec of the result, or a tuple of specs if `run` returns a tuple."""
        return _one_or_all(self.task.outputs)

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that a run needs."""
        if self.executable is not None:
            return self.executable.workspace_bytes
        scratch = max((stage.scratch_bytes for stage in self.program.stages), default=0)
        return self.program.shared_bytes + scratch

    @property
    def workspace_alignment(self) -> int:
        """What the address of a workspace must be a multiple of. On a CPU, any will do."""
        if self.device == "cpu":
            return 1
        from poolwright.devices.accelerator import ALIGNMENT

        return ALIGNMENT

    @property
    def window(self) -> Window:
        """All of the work. `window.split(n)` gives parts that may run in any order, or at once."""
        return Window(0, self.executable.units if self.executable and self.in_place else 1)

    @property
    def native_executable(self) -> cpu.Executable | None:
        """The executable, if native code can take one NumPy array to the results with it."""
        direct = self.in_place and len(self.task.inputs) == 1 and len(self.task.outputs) <= 2
        if not direct or not isinstance(self.executable, cpu.Executable):
            return None
        allocatable = all(min(spec.strides) >= 0 for spec in self.task.outputs)
        return self.executable if allocatable and self._results_fit_memory else None

    @cached_property
    def _results_fit_memory(self) -> bool:
        return sum([spec.nbytes for spec in self.task.outputs]) <= memory_capacity()

    def explain(self) -> str:
        """Which kernel was chosen, and why."""
        from poolwright.kernels import registry

        why, problem = self.program.explanation, self.program.problem
        if problem is not None:
            why = registry.explanation(self.program, cast(Any, problem), self.processor.target)
        lines = [f"{self.name} on {self.target or self.device}", why]
        if not self.in_place:
            lines.append("An array whose strides the kernel cannot follow goes through a copy.")
        return "\n".join(lines)

    def assembly(self) -> str:
        """The kernel's machine code: assembly, PTX or OpenCL C."""
        return self.processor.assembly(self.program) if self.program.stages else ""

    def tune(self, mode: str = "normal", file: "str | os.PathLike[str] | None" = None) -> Any:
        """Finds this GPU plan's fastest launch sizes, uses them, saves them, and returns them.

        `mode` is "rapid", "normal" or "exhaustive". Later plans read the default file, which
        `POOLWRIGHT_TUNING_FILE` can name. Results stay the same to the bit.
        """
        from pathlib import Path

        from poolwright.devices import accelerator, tuner

        if not isinstance(mode, str) or mode not in tuner.MODES:
            raise refusal("mode", mode, "it must be 'rapid', 'normal' or 'exhaustive'")
        if file is not None and not isinstance(file, str | os.PathLike):
            raise refusal("file", file, "it must be a path")
        executable = getattr(self.executable, "executable", self.executable)
        if not isinstance(executable, accelerator.Executable):
            raise ValidationError(
                f"{self!r} launches no GPU kernel, so there is nothing to tune; "
                "configure it with device='opencl' or device='cuda'"
            )
        return tuner.tune(executable, mode, None if file is None else Path(file))

    def _run(
        self, *arrays: Any, out: Any = None, window: Window | None = None, workspace: Any = None
    ) -> Any:
        task, signature = self.task, None
        if out is None and window is None and workspace is None and len(arrays) == 1:
            signature = adapter_for(arrays[0]).signature(arrays[0])
            if signature is not None and (shortcut := calls.find(signature, self._cache_name)):
                return shortcut(arrays[0])
        if self.target is not None:
            rule = "a plan for a named target is only for reading; configure without it to run"
            raise refusal("target", self.target, rule)
        if out is None and len(arrays) == len(task.inputs) + 1:
            arrays, out = arrays[:-1], arrays[-1]
        names = task.names[: len(task.inputs)]
        if len(arrays) != len(names):
            raise ValidationError(f"run takes {', '.join(names)}, not {len(arrays)} arrays")
        views = [adapter_for(a).view(a, name) for a, name in zip(arrays, names, strict=True)]
        for name, view, spec in zip(names, views, task.inputs, strict=True):
            binding.require_match(name, view, spec)
        if workspace is not None:
            needs = self.workspace_bytes, self.workspace_alignment, self.device
            workspace = binding.workspace_view(workspace, *needs)
        result = self.execute(views, arrays[0], out, self._part(window, out), workspace)
        if signature is not None and (shortcut := self.shortcut(arrays[0])):
            calls.keep(shortcut, signature, self._cache_name)
        return result

    @cached_property
    def _cache_name(self) -> str:
        """The call cache holds this plan's shortcuts under it, for as long as the plan lives."""
        name = f"plan {os.urandom(16).hex()}"
        weakref.finalize(self, calls.forget, name).atexit = False
        return name

    def shortcut(self, like: Any) -> Callable[[Any], Any] | None:
        """A quick `run` for arrays with the signature of `like`, on which this plan has run."""
        if (
            not self.in_place
            or self.executable is None
            or self.task.refusals
            or self.task.constants
        ):
            return None
        return adapter_for(like).shortcut(self.executable, self.task.outputs, like)

    def _part(self, window: Window | None, out: Any) -> tuple[int, int] | None:
        if window is None:
            return None
        if out is None:
            raise refusal("window", window, "a part fills only some of the result; pass out= too")
        whole = self.window
        edges = (window.start, window.stop) if isinstance(window, Window) else ()
        if set(map(type, edges)) != {int} or not 0 <= window.start <= window.stop <= whole.stop:
            raise refusal("window", window, f"it must be a part of {whole}; use plan.window.split")
        return (window.start, window.stop) if self.in_place or not window else None

    def execute(
        self,
        views: list[View],
        like: Any,
        out: Any = None,
        part: tuple[int, int] | None = None,
        workspace: Any = None,
    ) -> Any:
        """Runs on views that match the input specs. New results are arrays of `like`'s kind."""
        specs = self.task.outputs
        if out is None:
            if views[0].device == "cpu" and not self._results_fit_memory:
                raise no_room(specs[0])
            adapter = adapter_for(like)
            made = [adapter.empty(spec, like) for spec in specs]
            self._launch(views, [view for _, view in made], part, workspace)
            return _one_or_all([adapter.finish(result, like) for result, _ in made])
        arrays = binding.out_arrays(out, len(specs))
        out_views = [binding.out_view(array) for array in arrays]
        for view, spec in zip(out_views, specs, strict=True):
            binding.require_match("out", view, spec)
        binding.require_one_device(views + out_views, self.device)
        binding.require_apart(views, out_views)
        self._launch(views, out_views, part, workspace)
        for array in arrays:
            adapter_for(array).wrote(array)
        return _one_or_all(arrays)

    def _launch(
        self,
        inputs: list[View],
        outputs: list[View],
        part: tuple[int, int] | None,
        workspace: Any = None,
    ) -> None:
        binding.require_one_device(inputs + outputs, self.device)
        if workspace is not None:
            binding.require_workspace_apart(workspace, inputs + outputs)
        if self.executable is None or (part is not None and part[0] == part[1]):
            return
        if self.in_place:
            self.executable.run(*inputs, *outputs, part=part, workspace=workspace)
            return
        task = self.task
        reads = list(map(_stand_in, inputs, task.inputs, task.reads))
        writes = list(map(_stand_in, outputs, task.outputs, task.writes))
        _copy(inputs, reads)
        self.executable.run(*reads, *writes, workspace=workspace)
        _copy(writes, outputs)


def available_kernels(device: str = "cpu") -> dict[str, dict[str, str]]:
    """For each operation, the names that a plan on `device` may have, and what each kernel does.

    >>> sorted(available_kernels()["im2col"])
    ['im2col_footprint', 'im2col_lines', 'im2col_transposed', 'im2col_unrolled']
    """
    from poolwright.kernels import registry, selector

    return {
        operation: {selector.name_of(kernel): selector.summary_of(kernel) for kernel in kernels}
        for operation, kernels in registry.listing(find_device(device).target.is_gpu).items()
        if kernels
    }


def _stand_in(view: View, spec: TensorSpec, seen: TensorSpec) -> View:
    if seen == spec:
        return view
    if not isinstance(view, np.ndarray):
        raise DeviceError(
            f"kernels on {view.device} cannot follow the strides {view.strides} here; "
            "make the arrays contiguous"
        )
    return host_empty(seen)


def _copy(sources: Sequence[Any], destinations: Sequence[Any]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        if source is not destination:
            copies.copy(source, destination)


def _one_or_all(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)
