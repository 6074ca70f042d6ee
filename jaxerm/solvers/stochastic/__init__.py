"""Training by stochastic gradient. It runs a set number of epochs, so that JAX can differentiate through them."""
