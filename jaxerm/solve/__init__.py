"""`minimize`: the boundary with the user, the choice of solver, the derivative and the vmap rule."""
