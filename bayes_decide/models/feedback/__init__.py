"""Models of what each action leads to, from rows that show only the action that was taken."""
