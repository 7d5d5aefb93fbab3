from .analysis import calibration_of as calibration_of
from .analysis import check_suitable as check_suitable
from .command import simulate as simulate
from .page import calibration_section as calibration_section
from .result import LIKE as LIKE
from .result import Simulation as Simulation
