# cfprob model format 1
rain ~ Bernoulli(0.3)
sprinkler ~ Bernoulli(0.4)
wet = rain or sprinkler
slip ~ Bernoulli(0.6 if wet else 0.05)
assume slip has rank noise
plan in {basic, "pro plus"}
plan ~ Categorical([0.25, 0.75])
`monthly fee` = {"basic": 10, "pro plus": 30}[plan]
dose ~ Normal(1, 2)
höhe ~ Normal(3 * max(dose, 0) ** 2 - 1, 1)
assume höhe has additive noise
assigned -> treated
treated -> survived
treated <-> survived
assume treated[assigned=1] >= treated[assigned=0]
assume P(survived=1 | treated=1) = 0.4
hidden skill
skill -> score
score in [0, 100]
r in 1..1000
variable spare
param b ~ Normal(0, 1)
gain ~ Normal(b, 1)
