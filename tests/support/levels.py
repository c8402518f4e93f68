"""Prints each value of POOLWRIGHT_ISA that is below this machine's own level."""

from poolwright.runtime.targets import host_target


def lower_levels():
    return {"avx512": ["avx2", "baseline"], "avx2": ["baseline"]}.get(host_target().isa, [])


if __name__ == "__main__":
    print(*lower_levels())
