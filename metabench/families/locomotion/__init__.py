"""The locomotion tasks of the MAML, PEARL and VariBAD papers, on Gymnasium's robots."""
