# The thesis's experiment as written: about 4 billion steps.
agent: tabular
sites: [3, 5, 15]
trials: 100
alphas: [0, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.175, 0.2, 0.225, 0.25]
actions: thesis
labels: nearest
tabular:
  episodes: 2500
