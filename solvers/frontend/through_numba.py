"""Has numba compile one method to a self-contained LLVM module, or says at which of the user's lines that fails."""

import re

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import lookup_environment

from twinloop.errors import CompileError
from twinloop.solvers.frontend.callees import compile_to_ir
from twinloop.solvers.frontend.explaining import explain
from twinloop.solvers.frontend.primitives import target_context, typing_context
from twinloop.solvers.frontend.rules import is_smooth
from twinloop.solvers.frontend.views import SCALARS, ViewType
from twinloop.solvers.ir.interface import Interface
from twinloop.solvers.ir.steps import method_symbol
from twinloop.solvers.ir.target import export_only, run_passes

_REFERENCE_COUNT = re.compile(r"^.*call void @NRT_(in|de)cref\(.*$", re.MULTILINE)
_ALLOCATION = re.compile(r"call .*@NRT_(MemInfo_(alloc|new)|Allocate|adapt|meminfo_new)")
_IF_COUNTED = """
define internal void @if_NAME(ptr %count) alwaysinline {
  %none = icmp eq ptr %count, null
  br i1 %none, label %done, label %counted
counted:
  call void @NAME(ptr %count)
  br label %done
done:
  ret void
}
"""
_ENVIRONMENT = re.compile(r"^(@\"?(_ZN08NumbaEnv[^\" ]*)\"?) = common .*$", re.MULTILINE)


def compile_with_numba(interface: Interface, block: str) -> tuple[bytes, bool]:
    """A method's bitcode, and whether it would work in another process. `block` names it in errors."""
    arguments = [ViewType(interface.view, f"{interface.label}#{interface.digest}")]
    arguments += [SCALARS[each] for each in interface.signature.arguments]
    if interface.rate:
        arguments.append(ViewType(interface.rate, f"rate#{interface.digest}"))
    with global_compiler_lock:
        typing_context.refresh()
        target_context.refresh()
        try:
            returns = SCALARS[interface.signature.returns]
            result = compile_to_ir(interface.function, tuple(arguments), returns, smooth=is_smooth(interface))
        except Exception as error:  # numba lets all kinds escape from code that it does not support.
            result = explain(error, interface, block)
        if isinstance(result, str):
            raise CompileError(result)  # Not within the handler, as numba's traceback runs to hundreds of lines.
        text, portable = _self_contained(str(result.library._final_module))
    module = llvm.parse_assembly(text)
    entry = module.get_function(result.fndesc.mangled_name)
    entry.name = method_symbol(interface)
    export_only(module, [entry.name])
    # Do once what every later link would repeat.
    run_passes(module, "always_inliner", "global_dead_code_eliminate", "sroa", "simplify_cfg", "refprune")
    if _REFERENCE_COUNT.search(text):
        module = llvm.parse_assembly(_skipping_fields(str(module)))
    return module.as_bitcode(), portable


def _self_contained(text: str) -> tuple[str, bool]:
    """Drop reference counts where nothing is allocated, and point `print` at its Python objects."""
    if not _ALLOCATION.search(text):
        text = _REFERENCE_COUNT.sub("", text)
    portable = "numba.dynamic.globals" not in text
    for match in list(_ENVIRONMENT.finditer(text)):
        if text.count(match[1]) > 1 and (environment := lookup_environment(match[2])):
            text = text.replace(match[0], f"{match[1]} = internal constant ptr inttoptr (i64 {id(environment)} to ptr)")
            portable = False
    return text, portable


def _skipping_fields(text: str) -> str:
    """A field has no count of references. Testing for that inline lets LLVM drop the calls that would find it out."""
    for name in ("NRT_incref", "NRT_decref"):
        if f"call void @{name}(" in text:
            text = text.replace(f"call void @{name}(", f"call void @if_{name}(") + _IF_COUNTED.replace("NAME", name)
    return text
