"""Our own solver."""
