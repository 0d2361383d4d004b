"""Reading and writing tables and loss files."""
