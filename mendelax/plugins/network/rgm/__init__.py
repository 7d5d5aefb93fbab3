"""The reciprocal graphical model and its Gibbs sweep."""
