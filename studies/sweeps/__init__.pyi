from .specs import PassRate as PassRate
from .study import Envelope as Envelope
from .study import Study as Study
from .sweeping import sweep as sweep
from .tuning import Tuning as Tuning
from .tuning import tune as tune
from .uncertainty import PlusMinus as PlusMinus
from .uncertainty import grid as grid
