"""What `sasrec` and `tempo` share: a causal transformer that predicts the next step at every position."""
