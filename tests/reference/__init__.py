"""Plain float64 NumPy versions of each operation."""
