"""The worlds that a query needs, and the engines that answer it when every mechanism is known."""
