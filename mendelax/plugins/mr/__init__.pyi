from .command import demo as demo
from .command import mr as mr
from .fits import MethodFits as MethodFits
from .fits import MethodSet as MethodSet
from .fits import choose_methods as choose_methods
from .fits import results_table as results_table
from .result import MRResult as MRResult
