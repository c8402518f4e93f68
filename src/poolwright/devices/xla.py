"""Programs as XLA's handlers find them: a bounded table, which is filled as calls are first met."""

import atexit
import ctypes
import functools
import hashlib
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, c_char_p, c_int64
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from poolwright.core.spec import TensorSpec
from poolwright.devices import cpu, cuda
from poolwright.runtime import bridge
from poolwright.runtime import xla_records as records
from poolwright.runtime.lock import LOCK
from poolwright.runtime.records import STATE
from poolwright.runtime.xla_records import DIGEST_WORDS, HOST, TYPES, WAYS, Binding, Slot

SLOTS = 2048

_DIGEST_LENGTH = 8 * DIGEST_WORDS
_TYPE_NUMBERS = {name: number for number, name in TYPES.items()}

Specs: TypeAlias = Sequence[TensorSpec]


class Loaded(NamedTuple):
    """A device's own executable, or None if nothing runs, and what it takes besides the buffers."""

    executable: cpu.Executable | cuda.Executable | None
    constants: Sequence[NDArray[Any]] = ()
    refusals: Mapping[int, str] = {}


# For each kind of call, `load(description, inputs, results, device)`.
LOADERS: dict[str, Callable[[str, Specs, Specs, str], Loaded]] = {}


def call_text(kind: str, description: str) -> str:
    """All that a compiled program holds of a call."""
    text = f"{kind} {description}"
    return f"{digest(text)} {text}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


def handler(name: str) -> Any:
    """One of `runtime.native.xla.handlers`."""
    table()
    return _routine(name, 1)


def bind_on_host(text: str, inputs: Specs, results: Specs) -> None:
    """Does now what the first such call on the CPU would ask for."""
    key = [HOST, 1, *np.frombuffer(text[:_DIGEST_LENGTH].encode(), np.int64).tolist()]
    for spec in (*inputs, *results):
        key += [_TYPE_NUMBERS[spec.dtype.name], spec.ndim, *spec.shape]
    table().bind(key, len(inputs), text)


class _Bound:
    """Owns a binding and all that it points to."""

    def __init__(self, key: Sequence[int], loaded: Loaded, aligned: bool) -> None:
        self.key, self._kept = key, list[Any](loaded)
        self.record = record = Binding(self._array(c_int64, key), len(key))
        executable, constants, refusals = loaded
        if refusals:
            messages = [refusals.get(flag, "").encode() for flag in range(max(refusals) + 1)]
            record.refusals = self._array(c_char_p, messages)
        addresses = [array.ctypes.data for array in constants]
        if isinstance(executable, cpu.Executable):
            executable.described.load_exact_kernels()
            record.launch = executable.described.address
        elif executable is not None:
            addresses = [self._sent(executable.device, array) for array in constants]
            stages = executable.stages if aligned else executable.unaligned_stages
            self._kept.append(queue := cuda.Queue(executable.device, stages))
            record.queue, record.workspace_bytes = queue.address, executable.workspace_bytes
        record.constants, record.constant_count = self._array(c_int64, addresses), len(addresses)

    def _sent(self, device: cuda.Cuda, array: NDArray[Any]) -> int:
        stream = device.stream()
        self._kept.append(block := stream.allocate(array.nbytes))
        stream.write(block, array.reshape(-1).view(np.uint8))
        stream.finish()
        return block.address

    def _array(self, kind: Any, items: Sequence[Any]) -> int:
        self._kept.append(array := (kind * len(items))(*items))
        return addressof(array)


class _Table:
    def __init__(self) -> None:
        bridge.routine_address("work")  # the core library binds the functions that handlers call
        self.slots, self._gate = (Slot * SLOTS)(), Slot()
        self.bound: dict[int, _Bound] = {}  # by the address of its record
        self._turns = itertools.count()
        self._hash_of, self._replace = _routine("hash_of", 2), _routine("replace", 3)
        self._on_miss = ctypes.CFUNCTYPE(None, *[c_int64] * 6)(self._bind_for_handler)
        self._gate.content = ctypes.cast(self._on_miss, ctypes.c_void_p).value
        texts = [text.encode() for text in records.TROUBLES.values()]
        self._texts = (c_char_p * len(texts))(*texts)
        self.record = records.Table(addressof(self.slots), SLOTS - 1)
        self.record.gate, self.record.texts = addressof(self._gate), addressof(self._texts)
        STATE.xla_table = addressof(self.record)
        atexit.register(self._close_gate)

    def bind(self, key: list[int], input_count: int, text: str) -> None:
        """It adds nothing while every slot for the key is in use, and a handler asks again."""
        words = (c_int64 * len(key))(*key)
        hash = self._hash_of(addressof(words), len(key))
        slots = [self.slots[(hash + way) & self.record.mask] for way in range(WAYS)]
        if self._has(slots, key):
            return
        _, kind, description = text.split(" ", 2)
        specs = _specs(key[2 + DIGEST_WORDS :])
        device = "cpu" if key[0] == HOST else f"cuda:{key[0]}"
        loaded = LOADERS[kind](description, specs[:input_count], specs[input_count:], device)
        bound = _Bound(key, loaded, aligned=bool(key[1]))
        with LOCK:
            turn, dropped = next(self._turns) % WAYS, addressof(bound.record)
            self.bound[dropped] = bound
            empty_first = sorted(slots[turn:] + slots[:turn], key=lambda slot: bool(slot.content))
            for slot in () if self._has(slots, key) else empty_first:
                old = slot.content
                if self._replace(addressof(slot), hash, addressof(bound.record)):
                    dropped = old
                    break
        self.bound.pop(dropped, None)

    def _has(self, slots: Sequence[Slot], key: list[int]) -> bool:
        found = (self.bound.get(slot.content) for slot in slots)
        return any(bound is not None and bound.key == key for bound in found)

    def _bind_for_handler(
        self, key: int, length: int, input_count: int, text: int, size: int, message: int
    ) -> None:
        try:
            words = list((c_int64 * length).from_address(key))
            self.bind(words, input_count, ctypes.string_at(text, size).decode())
        except BaseException as error:  # XLA must hear of it, since nothing is raised through C
            report = f"poolwright: {error!r}".encode()[: records.MESSAGE_BYTES - 1] + b"\0"
            ctypes.memmove(message, report, len(report))

    def _close_gate(self) -> None:
        """XLA's threads may outlive Python, and would be killed if they then asked for the GIL."""
        while not self._replace(addressof(self._gate), 0, 0):
            time.sleep(0.001)


def table() -> _Table:
    with LOCK:
        return _the_table()


@functools.cache
def _the_table() -> _Table:
    return bridge.immortal(_Table())


def _routine(name: str, arguments: int) -> Any:
    return ctypes.PYFUNCTYPE(*[c_int64] * (1 + arguments))(bridge.routine_address(name, "xla"))


def _specs(words: Sequence[int]) -> list[TensorSpec]:
    specs = []
    while words:
        dtype, rank = words[:2]
        specs.append(TensorSpec(words[2 : 2 + rank], TYPES[dtype]))
        words = words[2 + rank :]
    return specs
