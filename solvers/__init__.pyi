from .compiler.functions import compile_function as compile_function
from .foreign import CFunction as CFunction
from .integrators import RK4 as RK4
from .integrators import Auto as Auto
from .integrators import Dopri5 as Dopri5
from .integrators import Radau as Radau
from .integrators import Solver as Solver
