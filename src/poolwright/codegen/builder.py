"""Constants, variables and control flow of a kernel. `values` has the arithmetic."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from poolwright.codegen.dynamic import words_of
from poolwright.codegen.printer import Printer
from poolwright.codegen.target import Target
from poolwright.codegen.types import BOOL, I32, I64, U32, Type
from poolwright.codegen.values import Given, Int, Numeric, Truth, Value


class Variable:
    """A value that changes across iterations and branches."""

    def __init__(self, first: Value) -> None:
        self._model = first
        self._ref = first.k.printer.variable(first.type, first.lanes)
        self.set(first)

    def get(self) -> Value:
        model = self._model
        return model.like(model.k.printer.read(self._ref, model.type, model.lanes))

    def set(self, value: Numeric) -> None:
        model = self._model
        model.k.printer.write(self._ref, model.k.value(value, model.type, model.lanes))


class Builder:
    """Builds one function. A value made inside a loop or branch must not be used after it."""

    def __init__(self, target: Target, printer: Printer, index: Type = I64) -> None:
        self.target = target
        self.printer = printer
        self.index = index  # the type of counters and offsets
        # The first parameter of each `Given`. A kernel that is only built to be counted has none.
        self.givens: Mapping[str, int] | None = None

    def parameter(self, number: int) -> Value:
        raise NotImplementedError

    def constant(self, number: float | Sequence[float], type: Type, lanes: int = 1) -> Value:
        """One number in every lane, or a number for each."""
        numbers = number if isinstance(number, Sequence) else [number] * lanes
        return Value(self, self.printer.constant(type, numbers), type, len(numbers))

    def value(self, operand: Numeric, type: Type, lanes: int = 1) -> Value:
        """A number or value, converted to `type` and spread over `lanes`."""
        if isinstance(operand, Value):
            return operand.to(type).spread(lanes)
        if isinstance(operand, Given):
            return self._given(operand.name, type).spread(lanes)
        return self.constant(operand, type, lanes)

    def scalar(self, number: Given | int, type: Type) -> Int:
        """Something to do arithmetic with: a Python number stays one."""
        return self.value(number, type) if isinstance(number, Given) else number

    def _given(self, name: str, type: Type) -> Value:
        first = (0 if self.givens is None else self.givens[name]) + words_of(type).start
        bits = self.parameter(first).to(I32)
        if type.bits == 64:
            bits = self.parameter(first + 1).to(I64) << 32 | bits.to(U32).to(I64)
        return bits.bitcast(type) if type.is_float else bits.to(type)

    def variable(self, first: Int) -> Variable:
        return Variable(first if isinstance(first, Value) else self.constant(first, self.index))

    def intrinsic(self, name: str, type: Type, lanes: int, *arguments: Value) -> Value:
        return Value(self, self.printer.intrinsic(name, type, lanes, arguments), type, lanes)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Int]:
        """As `for i in range(start, stop, step)` with a positive step."""
        known = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
        if known and start < stop <= start + step:
            yield start
            return
        counter = self.variable(self.value(start, self.index))
        with self.forever():
            i = counter.get()
            self.leave_unless(i < stop)
            yield i
            counter.set(i + step)

    @contextmanager
    def forever(self) -> Iterator[None]:
        self.printer.begin_loop()
        yield
        self.printer.end_loop()

    def leave_unless(self, condition: Truth) -> None:
        """Breaks out of the innermost loop."""
        self.printer.leave_loop_unless(self.value(condition, BOOL))

    @contextmanager
    def when(self, condition: Truth) -> Iterator[None]:
        if condition is True:
            yield
            return
        self.printer.begin_if(self.value(condition, BOOL))
        yield
        self.printer.end_if()
