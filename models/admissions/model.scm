# Entrance test (LSAT), college grades (UGPA) and first-year law grades (ZFYA) all reflect one unmeasured trait.
# Group membership may shift each of them, and is assumed to have no bearing on the trait itself.
variable minority
hidden knowledge
knowledge ~ Normal(0, 1)

LSAT ~ Normal(lsat_base + lsat_gap * minority + lsat_slope * knowledge, lsat_spread)
UGPA ~ Normal(ugpa_base + ugpa_gap * minority + ugpa_slope * knowledge, ugpa_spread)
ZFYA ~ Normal(zfya_base + zfya_gap * minority + zfya_slope * knowledge, zfya_spread)

# The slopes are positive, so that more knowledge means higher marks.
param lsat_base ~ Normal(35, 10)
param lsat_gap ~ Normal(0, 10)
param lsat_slope ~ LogNormal(1, 1)
param lsat_spread ~ LogNormal(1, 1)
param ugpa_base ~ Normal(3, 1)
param ugpa_gap ~ Normal(0, 1)
param ugpa_slope ~ LogNormal(-2, 1)
param ugpa_spread ~ LogNormal(-1, 1)
param zfya_base ~ Normal(0, 1)
param zfya_gap ~ Normal(0, 1)
param zfya_slope ~ LogNormal(-1, 1)
param zfya_spread ~ LogNormal(0, 1)
