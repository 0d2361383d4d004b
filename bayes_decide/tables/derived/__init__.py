"""Features that the default model derives from dates, text and postal codes."""
