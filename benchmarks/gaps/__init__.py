"""Where a large CPU case spends the time that the floor does not count."""
