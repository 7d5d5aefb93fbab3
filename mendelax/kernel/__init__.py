"""What a model is, and how a batch of fits runs."""

# Users know it as `mendelax.priors`, which is looked up here. It is light to import.
from mendelax.kernel import priors as priors
