"""Checks NumPy arrays against a program's operands, makes its results, and runs it."""

from poolwright.codegen.types import I64
from poolwright.codegen.values import Value, maximum, select
from poolwright.runtime.layouts import ALIGNED, OWNS_DATA, WRITEABLE, Array, Tuple
from poolwright.runtime.native.blocks import give_block, take_block
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words, is_true
from poolwright.runtime.native.objects import new_reference, tuple_items, type_of
from poolwright.runtime.native.scheduler import execute
from poolwright.runtime.records import MAX_BUFFERS, LaunchRecord, OperandRecord

UNUSUAL = 1  # in place of a result: nothing was done, and Python must look at the call


def new_array(k: NativeBuilder, record: Value) -> Value:
    """An array that owns its data, as NumPy would make it with our memory handler current."""
    operand = View(OperandRecord, record)
    data = k.call(take_block, 0, maximum(operand.high, 1))
    with k.when(data.equals(0)):
        k.return_(k.api("PyErr_NoMemory"))
    dtype = new_reference(k, operand.dtype)
    geometry = (operand.rank, operand.shape, operand.strides)
    result = k.api("PyArray_NewFromDescr", k.state.array_type, dtype, *geometry, data, WRITEABLE, 0)
    with k.when(result.equals(0)):
        k.call(give_block, 0, data)
        k.return_(0)
    array = View(Array, result)
    array.handler = new_reference(k, k.state.handler)
    array.flags |= OWNS_DATA
    return result


def _matches(k: NativeBuilder, record: Value, thing: Value, flags: Value) -> int:
    operand, array = View(OperandRecord, record), View(Array, thing)
    k.return_if(array.type.differs(k.state.array_type), False)
    k.return_if(array.rank.differs(operand.rank) | (array.flags & flags).differs(flags), False)
    with k.when(array.dtype.differs(operand.dtype)):
        k.return_if(~is_true(k.api("PyArray_EquivTypes", array.dtype, operand.dtype)), False)
    with k.loop(0, operand.rank) as axis:
        length = Words(operand.shape)[axis]
        other_stride = Words(array.strides)[axis].differs(Words(operand.strides)[axis])
        k.return_if(Words(array.shape)[axis].differs(length) | (other_stride & (length > 1)), False)
    return True


def run_on_arrays(k: NativeBuilder, record: Value, x: Value, out: Value) -> Value:
    """`out`, or fresh results if that is None; 0 with an exception; or UNUSUAL.

    The program has one input. One result is an array, and several are a tuple.
    """
    launch = View(LaunchRecord, record)
    operands, count = View(OperandRecord, launch.operands), launch.output_count
    k.return_if(k.call(_matches, operands.address, x, ALIGNED).equals(False), UNUSUAL)
    buffers = Words(k.local(WORD * MAX_BUFFERS))
    buffers[0] = View(Array, x).data
    result = Words(k.local(WORD))
    result[0] = out
    fresh, several = out.equals(k.state.none), count > 1

    def outputs() -> Words:
        return Words(select(several, tuple_items(result[0]).address, result.address))

    with k.when(fresh):
        result[0] = 0
        with k.when(several):
            result[0] = k.api("PyTuple_New", count)
            k.return_if(result[0].equals(0), 0)
        with k.loop(0, count) as number:
            array = k.call(new_array, operands[number + 1].address)
            with k.when(array.equals(0)):
                k.api("Py_DecRef", result[0])
                k.return_(0)
            outputs()[number], buffers[number + 1] = array, View(Array, array).data
    with k.when(~fresh):
        with k.when(several):
            k.return_if(type_of(out).differs(k.state.tuple_type), UNUSUAL)
            k.return_if(View(Tuple, out).length.differs(count), UNUSUAL)
        with k.loop(1, count + 1) as number:
            _bind_output(k, operands, buffers, k.value(number, I64), outputs()[number - 1])
        new_reference(k, out)
    with k.when(k.call(execute, record, buffers.address, 0, -1, 0) < 0):
        k.api("Py_DecRef", result[0])
        k.return_(0)
    return result[0]


def _bind_output(
    k: NativeBuilder, operands: View, buffers: Words, number: Value, array: Value
) -> None:
    operand = operands[number]
    fits = k.call(_matches, operand.address, array, ALIGNED | WRITEABLE)
    k.return_if(fits.equals(False), UNUSUAL)
    data = buffers[number] = View(Array, array).data
    with k.loop(0, number) as other:
        starts_before_its_end = data + operand.low < buffers[other] + operands[other].high
        ends_after_its_start = data + operand.high > buffers[other] + operands[other].low
        k.return_if(starts_before_its_end & ends_after_its_start, UNUSUAL)
