"""A law that was learned from samples, as the staged model reads it."""
