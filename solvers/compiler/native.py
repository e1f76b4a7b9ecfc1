"""The host's code generator, and native code loaded into this process. Needs llvmlite, but not numba."""

import ctypes
import functools
import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from twinloop.solvers.interface import Signature
from twinloop.solvers.steps import hook_symbol

_C_TYPES: dict[Any, Any] = {float: ctypes.c_double, int: ctypes.c_int64, None: None}
_numbers = itertools.count()


@functools.cache
def target_machine() -> Any:
    """LLVM's description of this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # Every field is reached through one pointer. Past its default limits, LLVM assumes that anything may alias it.
    for limit in ("capture-tracking-max-uses-to-explore", "licm-mssa-max-acc-promotion", "licm-mssa-optimization-cap"):
        llvm.set_option("twinloop", f"--{limit}=1000")
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2,
        reloc="pic",
        codemodel="small",
        jit=True,
    )


def pass_builder() -> Any:
    """A builder of fully optimising pipelines."""
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = True
    return llvm.create_pass_builder(target_machine(), options)


@functools.cache
def _jit() -> Any:
    return llvm.create_lljit_compiler(target_machine(), use_jit_link=sys.platform != "win32")


def load(code: bytes, imports: Iterable[str], entries: Mapping[str, Signature]) -> dict[str, Any]:
    """Each entry of an object file as a function of the buffer's address. They release the GIL."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    # Elsewhere than on Linux, numba also supplies the mathematical functions.
    if wanted := [name for name in imports if name.startswith(("NRT_", "numba", "_numba")) or sys.platform != "linux"]:
        from numba.core.registry import cpu_target
        from numba.core.runtime import rtsys

        cpu_target.target_context.refresh()
        rtsys.initialize(cpu_target.target_context)
        for name in wanted:
            if address := llvm.address_of_symbol(name):
                builder.import_symbol(name, address)
    for name in entries:
        builder.export_symbol(hook_symbol(name))
    library = builder.link(_jit(), f"twinloop{next(_numbers)}")
    functions = {}
    for name, signature in entries.items():
        prototype = ctypes.CFUNCTYPE(
            _C_TYPES[signature.returns], ctypes.c_void_p, *(_C_TYPES[each] for each in signature.arguments)
        )
        functions[name] = prototype(library[hook_symbol(name)])
        functions[name].library = library  # type: ignore[attr-defined]  # Unloads with its last function.
    return functions
