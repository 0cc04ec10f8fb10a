"""From transitions to an estimated law."""
