from .command import direction as direction
from .design import DirectionDesign as DirectionDesign
from .model import SPIV as SPIV
from .result import Direction as Direction
