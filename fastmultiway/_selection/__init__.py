"""Choosing ranks and penalties, for any model."""
