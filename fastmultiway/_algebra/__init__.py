"""Products and decompositions of NumPy arrays that have already been checked."""
