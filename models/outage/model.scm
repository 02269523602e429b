# Each variable is one service's latency in milliseconds. A service waits for those that it calls.
database -> orders
database, cache -> catalogue
orders, catalogue -> gateway -> page
