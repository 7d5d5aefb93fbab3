from .command import screen as screen
from .result import ScreenResult as ScreenResult
