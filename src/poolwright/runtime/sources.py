"""The code generator's files as poolwright is imported, so that a later change to them shows."""

import os

_GENERATORS = ("core", "codegen", "kernels", "runtime")


def source_files() -> dict[str, int]:
    """Each with when it last changed."""
    package, found = os.path.dirname(os.path.dirname(__file__)), {}
    folders = [os.path.join(package, generator) for generator in _GENERATORS]
    for folder in filter(os.path.isdir, folders):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".py"):
                status = entry.stat()  # on Windows its ctime is when the name was first used
                found[entry.path] = max(status.st_ctime_ns, status.st_mtime_ns)
            elif entry.name != "__pycache__":
                folders.append(entry.path)
    return found


AT_IMPORT = source_files()


def unchanged() -> bool:
    return source_files() == AT_IMPORT
