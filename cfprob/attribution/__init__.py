"""Root causes, actual causes and the paths of an effect."""
