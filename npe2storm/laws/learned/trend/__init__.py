"""The next state's trend."""
