"""PCTL: syntax, parsing, printing and evaluation."""
