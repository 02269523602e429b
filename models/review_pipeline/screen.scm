# What the team believes about its own screen. Resolved claims teach it the parameters.
param level ~ Normal(0, 1000)
param slope ~ Normal(0, 2000)
param spread ~ LogNormal(5, 1)

threshold ~ Uniform(0, 1)
net ~ Normal(level + slope * threshold, spread)
