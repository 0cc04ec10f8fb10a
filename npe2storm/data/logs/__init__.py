"""Transitions from recorded tables."""
