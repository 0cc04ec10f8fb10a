"""A folder or module for each way from samples to bounds. None imports another."""
