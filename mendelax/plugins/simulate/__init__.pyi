from .calibration import LIKE as LIKE
from .calibration import calibration_of as calibration_of
from .calibration import check_suitable as check_suitable
from .calibration_page import calibration_section as calibration_section
from .result import Simulation as Simulation
