"""The paper's abstraction and its error bounds."""
