"""Bytecode to numba's IR, corrected where numba's own reading loses a value."""

import inspect
from collections import Counter
from typing import Any

from numba.core import bytecode, cpu_options, interpreter, ir, postproc


class Interpreter(interpreter.Interpreter):  # type: ignore[misc]
    def _remove_unused_temporaries(self) -> None:
        """numba renames a temporary to the variable that it is stored in, even if `:=` goes on to use it."""
        body, spaced = self.current_block.body, []
        mentions = Counter(variable.name for statement in body for variable in statement.list_vars())
        for statement in body:
            stored = statement.value if isinstance(statement, ir.Assign) else None
            if isinstance(stored, ir.Var) and stored.is_temp and mentions[stored.name] > 2:
                spaced.append(ir.Del("", statement.loc))
            spaced.append(statement)
        self.current_block.body = spaced
        super()._remove_unused_temporaries()
        self.current_block.body = [
            each for each in self.current_block.body if not isinstance(each, ir.Del) or each.value
        ]


def read(function: Any) -> Any:
    """A function's IR, with the closures that it calls inlined."""
    identity = bytecode.FunctionIdentity.from_function(function)
    found = Interpreter(identity).interpret(bytecode.ByteCode(func_id=identity))
    if any(map(inspect.iscode, function.__code__.co_consts)):
        from numba.core.inline_closurecall import InlineClosureCallPass  # It takes a twentieth of a first run.

        InlineClosureCallPass(found, cpu_options.ParallelOptions(False), {}, False).run()
    postproc.PostProcessor(found).run()
    return found
