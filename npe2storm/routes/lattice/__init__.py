"""What the routes with a lattice share: the method, the model, and the answers in each cell."""
