# Invented applicants, for when the real table is not at hand.
minority ~ Bernoulli(0.2)
knowledge ~ Normal(0, 1)
LSAT ~ Normal(37 - 5 * minority + 3 * knowledge, 4)
UGPA ~ Normal(3.3 - 0.2 * minority + 0.25 * knowledge, 0.3)
ZFYA ~ Normal(0.2 - 0.7 * minority + 0.5 * knowledge, 0.8)
