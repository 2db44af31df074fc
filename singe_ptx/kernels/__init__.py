"""The kernels: for each family its signatures, its checks and its planner."""
