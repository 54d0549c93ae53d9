"""Speed checks. As a regular package, it is not hidden by an installed one of the same name."""
