"""The guarantee `observed`: how often a property was met on the windows of a log."""
