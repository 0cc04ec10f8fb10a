"""The default method's interval MDP."""
