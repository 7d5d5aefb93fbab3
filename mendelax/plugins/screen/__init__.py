"""Phenome-wide screens: every exposure against every outcome."""
