"""The stack as format 1 first saved it. Nothing new is fitted this way: it is kept so that those files work whole."""
