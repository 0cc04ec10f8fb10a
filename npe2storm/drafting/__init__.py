"""The guesses of `init`. A run makes none of them: they are written down for the user to see."""
