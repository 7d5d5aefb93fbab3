from .analysis import colocalise as colocalise
from .command import coloc as coloc
from .inputs import from_studies as from_studies
from .result import ColocResult as ColocResult
