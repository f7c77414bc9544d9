"""Update rules: Q-learning on transitions, and on sequences."""
