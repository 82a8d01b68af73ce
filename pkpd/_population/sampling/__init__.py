"""SAEM and importance sampling: the methods that integrate the random effects out by drawing them."""
