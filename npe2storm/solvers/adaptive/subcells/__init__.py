"""The default method's recursion on sub-cells."""
