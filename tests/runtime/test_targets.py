"""CPU names, forced levels, and the rule that generated code imports nothing."""

import pytest

import poolwright as pw
from poolwright.runtime import bridge, llvm
from poolwright.runtime.native.libraries import LIBRARIES
from poolwright.runtime.targets import host_target, named_target, ptx_target

CALLER = """
declare void @elsewhere()
define void @kernel_main() {
  call void @elsewhere()
  ret void
}
"""
PLATFORMS = [(cpu, os) for cpu in ("x86-64", "cortex-a53") for os in ("linux", "macos", "windows")]


@pytest.mark.parametrize(
    ("name", "isa", "half_arithmetic"),
    [
        ("cortex-a53", "neon", False),
        ("cortex-a72", "neon", False),
        ("cortex-a55", "neon", True),
        ("neoverse-n1", "neon", True),
        ("neoverse-v2", "neon", True),
        ("apple-m1", "neon", True),
        ("x86-64", "sse2", False),
        ("sandybridge", "sse2", False),
        ("haswell", "avx2", False),
        ("knl", "avx2", False),
        ("skylake-avx512", "avx512", False),
        ("znver4", "avx512", False),
    ],
)
def test_named_cpus(name, isa, half_arithmetic, capfd):
    target = named_target(name)
    assert (target.isa, target.half_arithmetic) == (isa, half_arithmetic)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["cortex-a35x", "Cortex-A53", "i386", "help", "", "a\0", 3, None])
def test_an_unknown_name_is_refused_quietly(name, capfd):
    with pytest.raises(pw.ValidationError, match="cortex-a53"):
        named_target(name)
    assert capfd.readouterr().err == ""


def test_a_setting_lowers_the_x86_level(monkeypatch):
    monkeypatch.setenv("POOLWRIGHT_ISA", "baseline")
    assert host_target().isa == ("sse2" if host_target().is_x86 else "neon")
    monkeypatch.setenv("POOLWRIGHT_ISA", "avx3")
    with pytest.raises(pw.ValidationError, match="baseline"):
        host_target()


def test_ptx_is_printed_on_any_host():
    assert ".target sm_80" in llvm.assembly("define void @kernel_main() { ret void }", ptx_target())


@pytest.mark.parametrize(("cpu", "system"), PLATFORMS)
def test_an_imported_symbol_is_found(cpu, system):
    (symbol,) = llvm.undefined_symbols(llvm.object_code(CALLER, named_target(cpu, system)))
    assert symbol.lstrip("_") == "elsewhere"


def test_code_that_imports_a_symbol_is_not_loaded():
    with pytest.raises(pw.DeviceError, match="elsewhere"):
        llvm.compile_and_load(CALLER, host_target())


@pytest.mark.parametrize(("cpu", "system"), PLATFORMS)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.unemulated
def test_the_runtime_compiles_everywhere_and_imports_nothing(library, cpu, system):
    target = named_target(cpu, system)
    code = llvm.object_code(bridge.library_text(library, target), target, plain=True)
    assert llvm.undefined_symbols(code) == []


def test_the_pool_acquires_and_releases_on_arm():
    """An emulator on x86 orders memory strongly, so running there cannot show this."""
    target = named_target("cortex-a53", "linux")
    serve = llvm.assembly(bridge.library_text("pool", target), target).split("serve:")[1]
    assert all(name in serve for name in ("ldaxr", "stlxr", "stlr", "ldar"))
