"""The paper's kernel estimators and their error bounds."""
