"""The report's sections. Each gives its part of the page, of the terminal's summary, and of the JSON."""
