# The drug was assigned at random, but patients chose how much of it to take.
assigned -> took -> improved
took <-> improved         # Whatever makes a patient comply may also affect their cholesterol.
