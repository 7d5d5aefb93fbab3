from .command import mediate as mediate
from .result import MediationResult as MediationResult
