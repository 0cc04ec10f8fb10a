"""Guaranteed enclosures of values without a step bound."""
