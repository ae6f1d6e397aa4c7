"""Compiled code. Callers validate shapes and types: nothing here checks them."""
