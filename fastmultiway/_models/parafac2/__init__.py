"""The PARAFAC2 model, for tables that share their variables and not their rows."""
