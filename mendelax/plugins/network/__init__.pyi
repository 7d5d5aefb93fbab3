from .command import network as network
from .model import Network as Network
from .result import NetworkResult as NetworkResult
