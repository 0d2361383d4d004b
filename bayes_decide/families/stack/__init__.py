"""The default model: closed-form members, weighted on their leave-one-out scores."""
