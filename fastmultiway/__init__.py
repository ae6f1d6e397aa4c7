from ._tucker.dense import tucker
from ._tucker.hosvd import hosvd, mode_spectrum
from .simulation import *
__version__ = "0.1.0"
from ._tucker.sparse import sparse_tucker
from ._stability.tucker import tucker_stability
from ._stability.bounds import false_selection_bound
from .scoring import *
