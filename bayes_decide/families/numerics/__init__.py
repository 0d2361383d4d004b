"""Array mathematics that several families share."""
