"""The compiled step, the loop around it, evaluation, optimizers and the clock."""
