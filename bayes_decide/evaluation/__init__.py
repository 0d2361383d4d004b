"""How well a rule does on trials."""
