"""Exact evaluation: a policy on a known graph is an absorbing Markov chain."""
