"""Mendelian randomisation."""
