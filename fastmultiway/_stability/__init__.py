"""Resampling, and the stability of supports."""
