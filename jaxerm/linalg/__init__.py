"""Design matrices, and the linear algebra that solvers share."""
