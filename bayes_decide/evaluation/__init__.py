"""How well a policy does on trials."""
