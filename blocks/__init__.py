"""The block library. Each folder holds one field; all their blocks can be imported from here."""

from twinloop.blocks.daq import *  # noqa: F403
from twinloop.blocks.estimation import *  # noqa: F403
from twinloop.blocks.general import *  # noqa: F403
from twinloop.blocks.hysteresis import *  # noqa: F403
from twinloop.blocks.identified import *  # noqa: F403
from twinloop.blocks.neural import *  # noqa: F403
from twinloop.blocks.robots import *  # noqa: F403
from twinloop.blocks.robust import *  # noqa: F403
from twinloop.blocks.sma import *  # noqa: F403
from twinloop.blocks.spring import *  # noqa: F403
