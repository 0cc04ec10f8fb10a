"""Processes, threads, progress and safe writing."""
