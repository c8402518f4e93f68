"""What the handlers of XLA's foreign calls read: XLA's structures, and the table of bindings.

XLA's are the leading fields of those in its `c_api.h`, which only ever grow at their ends.
"""

from ctypes import Structure, c_int32

from poolwright.core.limits import MAX_RANK
from poolwright.runtime.records import words

MOST_BUFFERS = 8
DIGEST_WORDS = 4  # a call's text starts with its digest
# The device, whether the buffers are aligned, the digest, and each buffer's type, rank and shape.
KEY_WORDS = 2 + DIGEST_WORDS + MOST_BUFFERS * (2 + MAX_RANK)
HOST = -1  # in place of a GPU's number
MESSAGE_BYTES = 512
WAYS = 8  # the slots in which one key may lie

# XLA's number for each type.
TYPES = {1: "bool", 10: "float16", 11: "float32", 12: "float64", 16: "bfloat16"}
TYPES |= {2 + i: f"int{8 << i}" for i in range(4)} | {6 + i: f"uint{8 << i}" for i in range(4)}

_HEAD = words("size", "extension")


def _integers(*names: str) -> list[tuple[str, type]]:
    return [(name, c_int32) for name in names]


class Api(Structure):
    _fields_ = (
        *_HEAD,
        *words("version_size", "version_extension"),
        *_integers("major", "minor"),
        *words("internal", "new_error", "read_error", "drop_error", "register_handler", "stream"),
        *words("register_type", "user_data", "set_state", "get_state", "allocate", "free"),
        *words("schedule", "thread_count", "new_future", "fulfil", "fail_future", "run_id"),
        *words("device_number"),
    )


class Frame(Structure):
    _fields_ = (
        *_HEAD,
        *words("api", "context"),
        *_integers("stage"),
        *words("input_size", "input_extension", "input_count", "input_kinds", "inputs"),
        *words("result_size", "result_extension", "result_count", "result_kinds", "results"),
        *words("attribute_size", "attribute_extension", "attribute_count", "attribute_kinds"),
        *words("attribute_names", "attributes"),
    )


class Buffer(Structure):
    _fields_ = (*_HEAD, *_integers("type"), *words("data", "rank", "shape"))


class Text(Structure):
    _fields_ = words("start", "length")


class Extension(Structure):
    _fields_ = (*words("size"), *_integers("kind"), *words("next", "content"))


class Metadata(Structure):
    _fields_ = (
        *words("size", "version_size", "version_extension"),
        *_integers("major", "minor", "traits"),
    )


class Binding(Structure):
    """What to run for one key. A program's buffers are the inputs, the constants, the results,
    a flag if there are `refusals`, and the workspace."""

    _fields_ = words(
        "key",
        "key_length",
        "constants",
        "constant_count",
        "refusals",  # a C string for each number that the flag may be set to
        "launch",  # on the CPU, a `LaunchRecord`; 0 if nothing is to run
        "queue",  # the same on a GPU, a `QueueRecord`
        "workspace_bytes",
    )


class Slot(Structure):
    """`pins` counts the threads that use the `content`. It is negative while that is replaced."""

    _fields_ = words("pins", "hash", "content")


class Table(Structure):
    """`gate` is a slot that holds the Python function which adds a binding."""

    _fields_ = words("slots", "mask", "gate", "texts")


# What a handler may report by itself. The table's `texts` are C strings of these.
TROUBLES = {
    "malformed": "poolwright did not make this foreign call",
    "exiting": "Python is exiting, so poolwright cannot compile this call",
    "memory": "poolwright's workspace needs more memory than is free",
    "cuda": "CUDA's driver could not run poolwright's kernel; restart the process",
    "graph": "this call needs memory that a CUDA graph cannot keep; compile the function again",
}
