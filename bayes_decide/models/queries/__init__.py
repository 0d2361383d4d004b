"""What may be asked of any density, put together from the abilities of its parts."""
