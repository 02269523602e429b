# The vitamin A trial of Sommer and Zeger (1991). vitamin_a.csv has its counts, as in Balke and Pearl (1997).
# Supplements were assigned at random, but not every child who was assigned them got them.
assigned -> treated -> survived
treated <-> survived      # Whatever kept a child from the supplement may also affect survival.
