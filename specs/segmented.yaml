# Where does the slope of y on x change, and to what? The model: docs/models/segmented.md
model: segmented

data:
  path: ../data/simulated_segmented.csv   # two scores for each of 1,458 simulated people
  # The model needs x and y. Rename a file's columns with, say, columns: {x: dose}.

# The knot k may lie anywhere within the range of x. To fix it, add priors: {k: 24}.
derived:
  y_at_knot: a + b1 * k
