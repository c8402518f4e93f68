"""Asking XLA for things, and reading a call's buffers."""

from collections.abc import Callable

from poolwright.codegen.values import Int, Value
from poolwright.runtime.native.builder import WORD, NativeBuilder, View, Words
from poolwright.runtime.xla_records import TROUBLES, Api, Binding, Buffer, Frame, Table

INVALID_ARGUMENT, RESOURCE_EXHAUSTED, INTERNAL = 3, 8, 13


def ask(k: NativeBuilder, frame: Value, name: str, *fields: Int) -> tuple[Value, Value]:
    """Calls a function of XLA's with a structure of words. Gives its error, and the last field."""
    size = WORD * (2 + len(fields))
    request = Words(k.local(size))
    for place, word in enumerate((size, 0, *fields)):
        request[place] = word
    error = k.call(getattr(View(Api, View(Frame, frame).api), name), request.address)
    return error, request[1 + len(fields)]


def require(k: NativeBuilder, frame: Value, name: str, *fields: Int) -> Value:
    """As `ask` about the call's own context, but the routine returns any error."""
    error, answer = ask(k, frame, name, View(Frame, frame).context, *fields)
    k.return_if(error.differs(0), error)
    return answer


def failure(k: NativeBuilder, frame: Value, message: Value | str, code: int) -> Value:
    """An error for a handler to return. The `message` is a C string, or names a trouble."""
    if isinstance(message, str):
        message = Words(View(Table, k.state.xla_table).texts)[list(TROUBLES).index(message)]
    return ask(k, frame, "new_error", message, code)[0]


def for_buffers(k: NativeBuilder, frame: Value, kind: str, visit: Callable[[View], None]) -> None:
    """`kind` is "input" or "result"."""
    call = View(Frame, frame)
    with k.loop(0, getattr(call, f"{kind}_count")) as number:
        visit(View(Buffer, Words(getattr(call, f"{kind}s"))[number]))


def list_buffers(k: NativeBuilder, frame: Value, address: Value, flag: Value, into: Value) -> Value:
    """Writes the addresses of all of a binding's buffers but the workspace, and counts them."""
    binding, count = View(Binding, address), k.variable(0)

    def add(data: Value) -> None:
        Words(into)[count.get()] = data
        count.set(count.get() + 1)

    for_buffers(k, frame, "input", lambda buffer: add(buffer.data))
    with k.loop(0, binding.constant_count) as number:
        add(Words(binding.constants)[number])
    for_buffers(k, frame, "result", lambda buffer: add(buffer.data))
    with k.when(binding.refusals.differs(0)):
        add(flag)
    return count.get()


def verdict(k: NativeBuilder, frame: Value, binding: Value, flag: Value) -> int:
    """The error that a program's flag stands for, or 0."""
    with k.when(flag.differs(0)):
        k.return_(failure(k, frame, Words(View(Binding, binding).refusals)[flag], INVALID_ARGUMENT))
    return 0
