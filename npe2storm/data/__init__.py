"""Transitions from files and simulators."""
