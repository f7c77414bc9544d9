"""Acting with an agent's parameters: policies, evaluation and video."""
