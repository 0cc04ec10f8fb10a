"""The staged model of a law that is known, in which every entry is proved."""
