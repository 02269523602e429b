# Every mechanism is known. The drug works only for some patients, and nobody can see which.
responds ~ Bernoulli(0.4)
untreated_fever ~ Normal(39, 0.5)
treated ~ Bernoulli(0.5)
fever = untreated_fever - 1.5 * treated * responds
