"""The compiled steps of a CP fit."""
