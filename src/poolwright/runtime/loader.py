"""From `Code` to machine code in this process, through the memory and disk caches."""

import functools

from poolwright.codegen.program import Code
from poolwright.codegen.target import Target
from poolwright.runtime import llvm, sources  # noqa: F401  (which notes the files as they are now)
from poolwright.runtime.lock import LOCK

LOADED_LIMIT = 512


def load(code: Code, target: Target) -> llvm.Library:
    """The cache may drop the library at any time: hold it for as long as its code may run."""
    with LOCK:
        if not (place := _place(code.key, target)):
            from poolwright.runtime.cache import cached_bytes  # it reads all the source

            key = f"{llvm.binding().llvm_version_info} {target} {code.key}"
            built = cached_bytes(key, lambda: llvm.object_code(code.text(), target, code.plain))
            place.append(llvm.Library(built))
        return place[0]


@functools.lru_cache(maxsize=LOADED_LIMIT)
def _place(key: str, target: Target) -> list[llvm.Library]:
    """Not by the `Code` itself, which would keep its first plan's weights alive."""
    return []
