"""What people read: plots, and the sections of the page, the terminal's summary and its JSON."""
