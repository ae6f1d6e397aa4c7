"""The CP model, also called PARAFAC: dense, constrained and sparse."""
