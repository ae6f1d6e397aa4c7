"""STATIS and STATIS-dual, dense and sparse."""
