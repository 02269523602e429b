# People chose for themselves whether to take aspirin. The counts in headache.csv are invented.
aspirin -> cured
aspirin <-> cured         # How bad the headache was may affect both.
