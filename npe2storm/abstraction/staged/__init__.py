"""From any law of the next state to an interval model whose rows each decide one axis."""
