"""Tucker models, dense and sparse."""
