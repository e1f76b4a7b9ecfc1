"""Compiles one method to a self-contained LLVM module: directly if it can, and else through numba."""

from typing import Any

from twinloop.solvers.frontend.direct.calls import method_text
from twinloop.solvers.frontend.direct.code import Unsupported
from twinloop.solvers.ir.interface import Interface
from twinloop.solvers.ir.target import parse_for_host, run_passes


def compile_method(interface: Interface, block: str) -> tuple[bytes, bool]:
    """A method's bitcode, and whether it would work in another process. `block` names it in errors."""
    try:
        return _direct(interface).as_bitcode(), True
    except Unsupported:
        pass
    from twinloop.solvers.frontend.through_numba import compile_with_numba

    return compile_with_numba(interface, block)


def why_through_numba(interface: Interface) -> str:
    """What in a method needs numba, whose array expressions allocate, and where that is. Empty if nothing does."""
    try:
        _direct(interface)
    except Unsupported as error:
        return f"{error} ({error.place})" if error.place else str(error)
    return ""


def _direct(interface: Interface) -> Any:
    try:
        module = parse_for_host(method_text(interface))
        module.verify()
    except Unsupported:
        raise
    except Exception as error:
        raise Unsupported("code that LLVM refuses") from error
    # Do once what every later link would repeat.
    run_passes(module, "global_dead_code_eliminate", "sroa", "simplify_cfg", "dead_code_elimination")
    return module
