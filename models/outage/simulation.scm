# An invented system, which stands in for your logs.
database ~ LogNormal(3, 0.3)
cache ~ LogNormal(1.5, 0.3)
orders ~ Normal(10 + 2 * database, 4)
catalogue ~ Normal(15 + database + 3 * cache, 4)
gateway ~ Normal(5 + orders + catalogue, 3)
page ~ Normal(40 + gateway, 8)
