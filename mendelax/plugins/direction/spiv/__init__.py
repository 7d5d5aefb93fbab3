"""The SPIV model and its sampler."""
