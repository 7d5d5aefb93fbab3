"""Stephens' Bayes factors for several traits."""
