# `treat` is training, and re74, re75 and re78 are earnings in those years, in dollars.
# Outside an experiment, the seven background facts are assumed to be all that drives both training and earnings.
age, educ, black, hisp, marr, re74, re75 -> treat
age, educ, black, hisp, marr, re74, re75, treat -> re78

# The background facts may be related in any way.
hidden upbringing
upbringing -> age, educ, black, hisp, marr, re74, re75
