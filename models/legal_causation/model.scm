drug -> died
drug <-> died             # People who choose the drug may be sicker, or healthier, than those who do not.
