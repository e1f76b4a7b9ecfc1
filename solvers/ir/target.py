"""This processor as LLVM sees it, and the optimiser for it. Needs llvmlite, but not numba."""

import contextlib
import functools
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import llvmlite.binding as llvm

# JITLink lets code reach its constants by short offsets, which is faster. llvmlite has none for Windows and does not
# test it on Arm, so there code is generated and loaded as numba's own is.
USES_JITLINK = llvm.get_process_triple().startswith("x86_64") and sys.platform == "linux"
_OPTIONS = {
    # Every field is reached through one pointer. Past its default limits, LLVM assumes that anything may alias it.
    "capture-tracking-max-uses-to-explore": (1000, 100),
    "licm-mssa-max-acc-promotion": (1000, 250),
    "licm-mssa-optimization-cap": (1000, 100),
    # With it, LLVM 22 aborts the process on some unrolled array code.
    "slp-copyable-elements": (0, 1),
}
"""The value of each while optimising, and LLVM's default."""

FUNCTION = re.compile(r'^define [^@]*@("[^"]*"|[-\w.$]+)\(.*?^}$', re.MULTILINE | re.DOTALL)
"""A definition in a module's text. The group is its name."""


def new_machine() -> Any:
    """LLVM's description of this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2,
        reloc="pic" if USES_JITLINK else "static" if target.name.startswith("x86") else "default",
        codemodel="small" if USES_JITLINK else "jitdefault",
        jit=True,
    )


target_machine = functools.cache(new_machine)


def _pass_builder(machine: Any = None, *, vectors: bool = True) -> Any:
    """A builder of fully optimising pipelines, for this processor or another `machine`."""
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = vectors
    return llvm.create_pass_builder(machine or target_machine(), options)


def parse_for_host(text: str) -> Any:
    """A module for this processor."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = llvm.get_process_triple(), str(target_machine().target_data)
    return module


def run_passes(module: Any, *names: str) -> None:
    """Run some passes, by llvmlite's names for them."""
    passes = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, _pass_builder())


def optimise(module: Any, exported: Collection[str], machine: Any = None, *, vectors: bool = True) -> None:
    """Optimise a module fully, keeping only some of its symbols."""
    export_only(module, exported)
    module.verify()
    builder = _pass_builder(machine, vectors=vectors)
    with llvm_options(_OPTIONS):
        builder.getModulePassManager().run(module, builder)


@contextlib.contextmanager
def llvm_options(options: Mapping[str, tuple[object, object]]) -> Iterator[None]:
    """Each option's value for now, and its default. They are the whole process's, so they are put back afterwards."""
    for name, (value, _) in options.items():
        llvm.set_option("twinloop", f"--{name}={value}")
    try:
        yield
    finally:
        for name, (_, default) in options.items():
            llvm.set_option("twinloop", f"--{name}={default}")


def export_only(module: Any, symbols: Collection[str]) -> None:
    """Make everything else that a module defines internal, so that it can be inlined and dropped."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in symbols and not value.name.startswith("llvm."):
            value.linkage = "internal"


def all_inlined(text: str) -> str:
    """A module's text, with every function to be inlined and none kept small."""
    text = re.sub(r"(?m)^(attributes .*)\bnoinline\b", r"\1alwaysinline", text)
    return re.sub(r"(?m)^(attributes .*)\bminsize\b(.*)\boptsize\b", r"\1\2", text)
